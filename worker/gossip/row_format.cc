#include "worker/gossip/row_format.h"

#include <cmath>

#include "worker/flat/parts.h"

namespace fedflock {

RowFormat::RowFormat(const Job& job, const StateLayout& layout)
    : job_(job), layout_(layout), size_(SizeOf(layout)) {
  const pb::NodeKind& node = job.experiment.gossip().node();
  for (int i = 0; i < job.model.state_size(); ++i) {
    const TensorPlace& place = layout.places()[i];
    const std::vector<int32_t>& offsets = offsets_.emplace_back(place.Offsets());
    if (job.model.state(i).is_private()) {
      if (private_end_ == 0) private_begin_ = place.offset;
      private_end_ = place.offset + place.extent;
    }
    if (node.has_sampled() && place.role == pb::StateTensor::PARAMETER)
      parameter_offsets_.insert(parameter_offsets_.end(), offsets.begin(), offsets.end());
  }
  if (node.has_partitioned()) parameter_offsets_ = OffsetsByPart(job.model, layout);
  const auto parameters = static_cast<double>(parameter_offsets_.size());
  sample_size_ = std::max<int64_t>(std::llround(node.sampled().fraction() * parameters), 1);
}

ModelState RowFormat::StatesOf(const at::Tensor& rows) const {
  return {rows.narrow(1, 0, layout_.float_size()),
          rows.view(at::kLong).narrow(1, layout_.float_size() / 2, layout_.integer_size())};
}

void RowFormat::Pack(const Weights& weights, float* row) const {
  for (size_t tensor = 0; tensor < weights.size(); ++tensor) {
    const int32_t* offset = offsets_[tensor].data();
    for (const float value : weights[tensor].floats) row[*offset++] = value;
    for (const int64_t value : weights[tensor].integers) IntegersOf(row)[*offset++] = value;
  }
}

void RowFormat::Unpack(float* row, Weights& weights) const {
  for (size_t tensor = 0; tensor < weights.size(); ++tensor) {
    TensorValues& values = weights[tensor];
    const bool integer = layout_.places()[tensor].is_integer();
    for (const int32_t offset : offsets_[tensor]) {
      integer ? values.integers.push_back(IntegersOf(row)[offset])
              : values.floats.push_back(row[offset]);
    }
  }
}

void RowFormat::Archive(StateArchive& archive, float* row) const {
  for (size_t tensor = 0; tensor < offsets_.size(); ++tensor) {
    layout_.places()[tensor].is_integer() ? archive.Elements(IntegersOf(row), offsets_[tensor])
                                          : archive.Elements(row, offsets_[tensor]);
  }
}

absl::Span<const int32_t> RowFormat::PartOffsets(int64_t part) const {
  const auto begin = [&](int64_t of) {
    return PartBegin(std::ssize(parameter_offsets_), job_.AgedParts(), of);
  };
  return absl::MakeSpan(parameter_offsets_).subspan(begin(part), begin(part + 1) - begin(part));
}

std::vector<int32_t> RowFormat::SampleOffsets(int64_t node, int64_t key) const {
  RandomStream random(job_.experiment.seed(), Purpose::kSample, {node, key});
  std::vector<int32_t> offsets(sample_size_);
  for (int32_t& offset : offsets)
    offset = parameter_offsets_[random.Below(std::ssize(parameter_offsets_))];
  return offsets;
}

}  // namespace fedflock
