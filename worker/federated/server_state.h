#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/collective/collective.h"
#include "worker/federated/aggregator.h"
#include "worker/state_archive.h"

namespace fedflock {

// A model's worth of values that every worker holds alike, and that moves by an exact sum over the
// clients. It chooses the scale of that sum. A round is `Begin`, results to `sink`, `Reduce`,
// `Step` and `Finish`; where one did not fit, the round must be repeated, and gets a wider range.
class ServerState {
 public:
  // The arguments but `start` must outlive it.
  ServerState(const AggregatorOptions& options, ModelState start, Device& device, ThreadPool& pool);

  // Starts at zero and sums gradients by plain SGD, as `TakeMean` needs.
  static std::unique_ptr<ServerState> ForSums(const StateLayout& layout,
                                              const Collective& collective, Device& device,
                                              ThreadPool& pool);

  const ModelState& model() const { return aggregator_->model(); }
  ResultSink& sink() { return *aggregator_; }

  // `weights` are by position. Those of all workers add up to at most `planned_weight`.
  void Begin(std::vector<int64_t> weights, int64_t planned_weight);
  absl::Status Reduce(Collective& collective);
  // Whether the reduced sum holds every result, for a caller who must know before the step. It
  // waits for the device.
  bool Fits();
  absl::Status Step(StepSize<float> size, Averaging averaging) {
    return aggregator_->Step(size, averaging);
  }
  // It waits for the device.
  StepOutcome Finish();
  // In place of `Reduce` to `Finish`, for a state from `ForSums`: makes the model
  // the round's mean. It is empty where a result did not fit, and false where there was none.
  absl::StatusOr<std::optional<bool>> TakeMean(Collective& collective, Averaging averaging);

  // After the model was overwritten from outside.
  void Measure();

  // The floats, the integers, and then each moment; tensors in order.
  void Archive(StateArchive& archive);

 private:
  const StateLayout& layout_;
  Device& device_;
  const SumLayout fields_;
  const std::unique_ptr<Aggregator> aggregator_;
  at::Tensor sum_;
  // For each tensor: its largest magnitude, and how often this round's range was widened.
  std::vector<float> magnitudes_;
  std::vector<int> coarsenings_;
};

}  // namespace fedflock
