#include "worker/federated/server_state.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

// A round's total stays below 2^kSumBits, so it converts to and from a double exactly.
constexpr int kSumBits = 50;
// An update may be 2^kHeadroomBits times its tensor's largest value. That leaves the mean 38 bits
// below that value, against the 24 of a float.
constexpr int kHeadroomBits = 12;
// Smaller tensors, such as biases that start at zero, get the range of this magnitude.
constexpr float kSmallestMagnitude = 0x1p-6F;
// Each time an update does not fit, its tensor's range grows by this many bits.
constexpr int kCoarseningBits = 12;

}  // namespace

ServerState::ServerState(const AggregatorOptions& options, ModelState start, Device& device,
                         ThreadPool& pool)
    : layout_(options.layout),
      device_(device),
      fields_(options.layout, options.rank, options.ranks),
      aggregator_(device.kernels() == nullptr
                      ? MakeHostAggregator(options, std::move(start), pool)
                      : MakeTensorAggregator(options, std::move(start), device)),
      coarsenings_(layout_.places().size()) {
  Measure();
}

std::unique_ptr<ServerState> ServerState::ForSums(const StateLayout& layout,
                                                  const Collective& collective, Device& device,
                                                  ThreadPool& pool) {
  return std::make_unique<ServerState>(
      AggregatorOptions{layout, {}, /*sums_gradients=*/true, collective.rank(), collective.size()},
      ModelState::Zeros(layout, device.torch()), device, pool);
}

void ServerState::Measure() {
  const at::Tensor host = device_.Download(model().floats).Wait();
  magnitudes_.clear();
  for (const TensorPlace& place : layout_.places()) {
    magnitudes_.push_back(place.is_integer() ? 0
                                             : FlatKernels::Get().LargestChange(
                                                   host.const_data_ptr<float>() + place.offset,
                                                   nullptr, place.extent));
  }
}

void ServerState::Begin(std::vector<int64_t> weights, int64_t planned_weight) {
  SumPlan plan{.weights = std::move(weights)};
  const int weight_bits = std::bit_width(static_cast<uint64_t>(planned_weight));
  for (size_t tensor = 0; tensor < magnitudes_.size(); ++tensor) {
    const int range_bits = std::ilogb(std::max(magnitudes_[tensor], kSmallestMagnitude)) +
                           kHeadroomBits + kCoarseningBits * coarsenings_[tensor];
    plan.bounds.push_back(std::ldexp(1.0, range_bits));
    plan.scales.push_back(std::ldexp(1.0, kSumBits - weight_bits - range_bits));
  }
  aggregator_->Begin(plan);
}

absl::Status ServerState::Reduce(Collective& collective) {
  ASSIGN_OR_RETURN(sum_, aggregator_->LocalSum());
  return collective.AllReduce(sum_);
}

bool ServerState::Fits() {
  const at::Tensor overflows =
      device_.Download(sum_.narrow(0, fields_.overflows, std::ssize(coarsenings_))).Wait();
  bool fits = true;
  for (size_t tensor = 0; tensor < coarsenings_.size(); ++tensor) {
    if (overflows.const_data_ptr<int64_t>()[tensor] == 0) continue;
    ++coarsenings_[tensor];
    fits = false;
  }
  return fits;
}

StepOutcome ServerState::Finish() {
  StepOutcome outcome = aggregator_->Outcome();
  for (const int64_t tensor : outcome.overflowed_tensors) ++coarsenings_[tensor];
  if (outcome.overflowed_tensors.empty()) {
    std::ranges::fill(coarsenings_, 0);
    magnitudes_ = outcome.magnitudes;
  }
  return outcome;
}

absl::StatusOr<std::optional<bool>> ServerState::TakeMean(Collective& collective,
                                                          Averaging averaging) {
  RETURN_IF_ERROR(Reduce(collective));
  RETURN_IF_ERROR(collective.Wait());
  if (!Fits()) return std::optional<bool>();
  model().floats.zero_();
  RETURN_IF_ERROR(Step({.rate = -1, .root_scale = 1}, averaging));
  return std::optional(Finish().stepped);
}

void ServerState::Archive(StateArchive& archive) {
  std::vector<at::Tensor> buffers = aggregator_->Moments();
  buffers.insert(buffers.begin(), {model().floats, model().integers});
  for (const at::Tensor& buffer : buffers) {
    const at::Tensor host = device_.Download(buffer).Wait();
    for (const TensorPlace& place : layout_.places()) {
      // A moment ends with the parameters.
      if (place.is_integer() == host.is_floating_point() || place.offset >= host.numel()) continue;
      place.is_integer() ? archive.Elements(host.data_ptr<int64_t>(), place.Offsets())
                         : archive.Elements(host.data_ptr<float>(), place.Offsets());
    }
    if (archive.reading()) buffer.copy_(device_.Upload(host));
  }
  if (archive.reading()) Measure();
}

}  // namespace fedflock
