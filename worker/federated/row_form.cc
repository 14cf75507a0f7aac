#include "worker/federated/row_form.h"

#include <cstring>

namespace fedflock {

RowForm::RowForm(const StateLayout& layout, absl::FunctionRef<bool(int)> chosen) {
  for (int tensor = 0; tensor < std::ssize(layout.places()); ++tensor) {
    if (!chosen(tensor)) continue;
    const TensorPlace& place = places_.emplace_back(layout.places()[tensor]);
    const bool follows = !runs_.empty() && runs_.back().is_integer == place.is_integer() &&
                         runs_.back().offset + runs_.back().extent == place.offset;
    if (!follows) runs_.push_back({place.is_integer(), place.offset, 0});
    runs_.back().extent += place.extent;
    const int64_t floats = place.is_integer() ? 2 : 1;
    for (const int32_t offset : place.Offsets()) {
      for (int64_t half = 0; half < floats; ++half)
        offsets_.push_back(static_cast<int32_t>(width_ + floats * (offset - place.offset) + half));
    }
    width_ += floats * place.extent;
  }
}

RowForm RowForm::OfParameters(const StateLayout& layout) {
  return {layout,
          [&](int tensor) { return layout.places()[tensor].role == pb::StateTensor::PARAMETER; }};
}

std::vector<at::Tensor> RowForm::PartsOf(const ModelState& states) const {
  std::vector<at::Tensor> parts;
  parts.reserve(runs_.size());
  for (const auto& [is_integer, offset, extent] : runs_) {
    parts.push_back(is_integer ? states.integers.view(at::kFloat).narrow(1, 2 * offset, 2 * extent)
                               : states.floats.narrow(1, offset, extent));
  }
  return parts;
}

void RowForm::Unpack(const float* row, Weights& weights) const {
  weights.resize(places_.size());
  const int32_t* next = offsets_.data();
  for (size_t tensor = 0; tensor < places_.size(); ++tensor) {
    for (int64_t left = ElementCount(places_[tensor].arrangement.sizes); left > 0; --left) {
      if (places_[tensor].is_integer()) {
        std::memcpy(&weights[tensor].integers.emplace_back(), row + *next, sizeof(int64_t));
        next += 2;
      } else {
        weights[tensor].floats.push_back(row[*next++]);
      }
    }
  }
}

}  // namespace fedflock
