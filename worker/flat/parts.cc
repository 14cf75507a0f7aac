#include "worker/flat/parts.h"

namespace fedflock {

std::vector<int32_t> OffsetsByPart(const pb::ModelGraph& model, const StateLayout& layout) {
  std::vector<int32_t> ordered;
  for (int i = 0; i < model.state_size(); ++i) {
    if (model.state(i).role() != pb::StateTensor::PARAMETER) continue;
    const std::vector<int32_t> offsets = layout.places()[i].Offsets();
    TensorPlace transposed{Contiguous(model.state(i).shape())};
    std::ranges::reverse(transposed.arrangement.sizes);
    std::ranges::reverse(transposed.arrangement.strides);
    for (const int32_t element : transposed.Offsets()) ordered.push_back(offsets[element]);
  }
  return ordered;
}

std::vector<int32_t> PartOfEach(const pb::ModelGraph& model, const StateLayout& layout,
                                int64_t parts) {
  const std::vector<int32_t> ordered = OffsetsByPart(model, layout);
  std::vector<int32_t> part_of(layout.parameter_size());
  int32_t part = 0;
  for (int64_t i = 0; i < std::ssize(ordered); ++i) {
    if (i == PartBegin(std::ssize(ordered), parts, part + 1)) ++part;
    part_of[ordered[i]] = part;
  }
  return part_of;
}

}  // namespace fedflock
