#include "worker/gossip/learner_merges.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "worker/gossip/merge_share.h"

namespace fedflock {

void MergeItems(const Job& job, const StateLayout& layout, const float* received, float* own) {
  const MergeShare rule(job.experiment.gossip().merge());
  const int64_t items = job.model.state(kItemFactors).shape(0);
  const int64_t rank = job.model.state(kItemFactors).shape(1);
  const int64_t factors = layout.places()[kItemFactors].offset;
  const int64_t biases = layout.places()[kItemBias].offset;
  const int64_t ages = layout.places()[kItemAges].offset;
  const auto merge = [&](int64_t at, float share) {
    own[at] = own[at] * (1 - share) + received[at] * share;
  };
  // In runs, so that the divisions are in a loop of their own, which is vectorised.
  std::array<float, 256> shares;
  for (int64_t first = 0; first < items; first += std::ssize(shares)) {
    const int64_t count = std::min(std::ssize(shares), items - first);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const int64_t age = ages + first + i;
      shares[i] = rule.Of(own[age], received[age]);
      own[age] = std::max(own[age], received[age]);
      merge(biases + first + i, shares[i]);
    }
    for (int64_t i = 0; i < count; ++i) {
#pragma omp simd
      for (int64_t k = 0; k < rank; ++k) merge(factors + (first + i) * rank + k, shares[i]);
    }
  }
}

void AlignCentroids(const StateLayout& layout, const float* reference, float* own) {
  const Arrangement& centroids = layout.places()[0].arrangement;
  const auto count = static_cast<int32_t>(centroids.sizes[0]);
  const int64_t stride = centroids.strides[0];
  std::vector<double> distances;
  for (const float* a = reference; a < reference + count * stride; a += stride) {
    for (const float* b = own; b < own + count * stride; b += stride) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < stride; ++i) sum += (double{a[i]} - b[i]) * (double{a[i]} - b[i]);
      distances.push_back(std::sqrt(sum));
    }
  }
  const std::vector<float> before(own, own + count * stride);
  for (const int32_t match : CheapestAssignment(distances, count))
    own = std::copy_n(&before[match * stride], stride, own);
}

// The Hungarian method. Each row in turn takes the shortest path to a free column, along which the
// other rows move on. Prices keep the reduced costs from being negative, as Dijkstra's search
// needs.
std::vector<int32_t> CheapestAssignment(absl::Span<const double> costs, int32_t size) {
  constexpr int32_t kNone = -1;
  std::vector<int32_t> column_of(size, kNone);
  std::vector<int32_t> row_of(size, kNone);
  std::vector<double> prices(size);
  const auto cost = [&](int32_t row, int32_t column) {
    return costs[int64_t{row} * size + column] - prices[column];
  };
  for (int32_t newcomer = 0; newcomer < size; ++newcomer) {
    std::vector<double> lengths(size, INFINITY);
    std::vector<int32_t> reached_from(size, newcomer);
    std::vector<bool> settled(size);
    int32_t end = kNone;
    for (int32_t row = newcomer; row != kNone; row = row_of[end]) {
      const double so_far = end == kNone ? 0 : lengths[end] - cost(row, end);
      end = kNone;
      for (int32_t column = 0; column < size; ++column) {
        if (settled[column]) continue;
        if (const double length = so_far + cost(row, column); length < lengths[column]) {
          lengths[column] = length;
          reached_from[column] = row;
        }
        if (end == kNone || lengths[column] < lengths[end]) end = column;
      }
      settled[end] = true;
    }
    for (int32_t column = 0; column < size; ++column) {
      if (settled[column]) prices[column] += lengths[column] - lengths[end];
    }
    while (end != kNone) {
      row_of[end] = reached_from[end];
      std::swap(end, column_of[row_of[end]]);
    }
  }
  return column_of;
}

}  // namespace fedflock
