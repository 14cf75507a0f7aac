#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "worker/flat/layout.h"

// A model's parameters laid end to end, each with its first index running fastest, and cut into
// parts whose sizes differ by at most one.
namespace fedflock {

// Where a part begins in that order. The first parts are the larger.
constexpr int64_t PartBegin(int64_t parameters, int64_t parts, int64_t part) {
  return part * (parameters / parts) + std::min(part, parameters % parts);
}

// The parameters' offsets in the flat buffer, in that order.
std::vector<int32_t> OffsetsByPart(const pb::ModelGraph& model, const StateLayout& layout);

// The part of each float up to `parameter_size`. Padding is in part 0.
std::vector<int32_t> PartOfEach(const pb::ModelGraph& model, const StateLayout& layout,
                                int64_t parts);

}  // namespace fedflock
