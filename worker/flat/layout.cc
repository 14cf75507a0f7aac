#include "worker/flat/layout.h"

#include <algorithm>

namespace fedflock {

Arrangement Contiguous(absl::Span<const int64_t> shape) {
  Arrangement arrangement{Shape(shape.begin(), shape.end())};
  for (size_t i = 0; i < shape.size(); ++i) {
    arrangement.strides.push_back(ElementCount(shape.subspan(i + 1)));
  }
  return arrangement;
}

std::vector<int32_t> TensorPlace::Offsets() const {
  std::vector offsets{static_cast<int32_t>(offset)};
  offsets.reserve(ElementCount(arrangement.sizes));
  for (int64_t dimension = std::ssize(arrangement.sizes) - 1; dimension >= 0; --dimension) {
    const int64_t inner = std::ssize(offsets);
    for (int64_t i = 0; i < (arrangement.sizes[dimension] - 1) * inner; ++i)
      offsets.push_back(static_cast<int32_t>(offsets[i] + arrangement.strides[dimension]));
  }
  return offsets;
}

namespace {

int64_t Reach(const Arrangement& arrangement) {
  int64_t last = 0;
  for (size_t i = 0; i < arrangement.sizes.size(); ++i) {
    last += (arrangement.sizes[i] - 1) * arrangement.strides[i];
  }
  return std::max(last + 1, arrangement.least_extent);
}

}  // namespace

StateLayout::StateLayout(const pb::ModelGraph& model, const Arrangements& chosen) {
  for (const pb::StateTensor& tensor : model.state()) {
    const auto found = chosen.find(tensor.name());
    TensorPlace& place = places_.emplace_back(
        found == chosen.end() ? Contiguous(tensor.shape()) : found->second, tensor.role());
    place.extent = RoundUp(Reach(place.arrangement), place.is_integer() ? 1 : kLineFloats);
  }
  const auto append = [&](pb::StateTensor::Role role, int64_t size) {
    for (int i = 0; i < model.state_size(); ++i) {
      if (places_[i].role != role) continue;
      offsets_[model.state(i).name()] = places_[i].offset = size;
      size += places_[i].extent;
    }
    return size;
  };
  parameter_size_ = append(pb::StateTensor::PARAMETER, 0);
  float_size_ = append(pb::StateTensor::FLOAT_BUFFER, parameter_size_);
  integer_size_ = append(pb::StateTensor::INTEGER_BUFFER, 0);
}

int64_t StateLayout::OffsetOf(std::string_view name) const {
  const auto found = offsets_.find(name);
  return found == offsets_.end() ? -1 : found->second;
}

}  // namespace fedflock
