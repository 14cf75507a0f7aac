#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "worker/engine/job.h"
#include "worker/flat/layout.h"

// The merges that are particular to a small learner. Each changes `own` in place.
namespace fedflock {

// Merges each item's vector and bias by the item's two ages, and keeps the larger age.
void MergeItems(const Job& job, const StateLayout& layout, const float* received, float* own);

// Renumbers the centroids so that their total distance from those of `reference` is least.
void AlignCentroids(const StateLayout& layout, const float* reference, float* own);

// For a square matrix of finite `costs`: the column of each row, in the cheapest way to give each
// row its own. It takes cubic time.
std::vector<int32_t> CheapestAssignment(absl::Span<const double> costs, int32_t size);

}  // namespace fedflock
