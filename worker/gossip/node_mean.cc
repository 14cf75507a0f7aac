#include "worker/gossip/node_mean.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace fedflock {
namespace {

// Sums over all nodes stay below 2^kSumBits, and their terms below 2^kTermBits.
constexpr int kSumBits = 62;
constexpr int kTermBits = 50;

// The largest of each tensor's `magnitudes` and of each of `integers`, over all workers.
absl::Status ShareLargest(Collective& collective, Device& device, ModelRows::Extremes& largest) {
  // Magnitudes order as their bits do.
  std::vector<int64_t> own = largest.integers;
  for (const float magnitude : largest.magnitudes) own.push_back(std::bit_cast<int32_t>(magnitude));
  ASSIGN_OR_RETURN(const std::vector<int64_t> all, GatherAll(collective, device, own));
  for (size_t i = 0; i < all.size(); ++i)
    own[i % own.size()] = std::max(own[i % own.size()], all[i]);
  const int64_t* next = own.data();
  for (int64_t& integer : largest.integers) integer = *next++;
  for (float& magnitude : largest.magnitudes)
    magnitude = std::bit_cast<float>(static_cast<int32_t>(*next++));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<at::Tensor> MeanOfNodes(const RowContext& context, ModelRows& rows,
                                       absl::Span<const int32_t> own_rows, int64_t nodes,
                                       Collective& collective) {
  Device& device = context.device;
  const StateLayout& layout = context.format.layout();
  ASSIGN_OR_RETURN(ModelRows::Extremes largest, rows.Largest(own_rows));
  RETURN_IF_ERROR(ShareLargest(collective, device, largest));
  const int term_bits =
      std::min(kTermBits, kSumBits - std::bit_width(static_cast<uint64_t>(nodes)));
  std::vector<double> scales;
  for (const float magnitude : largest.magnitudes) {
    int bits = 0;
    std::frexp(magnitude, &bits);
    scales.push_back(std::ldexp(1.0, term_bits - bits));
  }

  ASSIGN_OR_RETURN(const at::Tensor sums, rows.SumRounded(own_rows, scales));
  ASSIGN_OR_RETURN(const at::Tensor totals, SumOnHost(collective, device, sums));
  const at::Tensor row = at::zeros({1, context.format.size()}, at::kFloat);
  float* mean = row.data_ptr<float>();
  const int64_t* total = totals.const_data_ptr<int64_t>();
  for (size_t tensor = 0; tensor < scales.size(); ++tensor) {
    const TensorPlace& place = layout.places()[tensor];
    if (place.is_integer()) continue;
    const double divisor = scales[tensor] * static_cast<double>(nodes);
    for (int64_t i = place.offset; i < place.offset + place.extent; ++i)
      mean[i] = static_cast<float>(static_cast<double>(total[i]) / divisor);
  }
  std::ranges::copy(largest.integers, context.format.IntegersOf(mean));
  return device.Upload(row);
}

}  // namespace fedflock
