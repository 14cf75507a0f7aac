#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "common/model/weights.h"
#include "common/status.h"
#include "proto/messages.pb.h"
#include "worker/collective/collective.h"
#include "worker/engine/make_engine.h"
#include "worker/federated/aggregator.h"
#include "worker/state_archive.h"

namespace fedflock {

// One worker's part in a federated run. Every worker holds the global model and takes the same
// server step, so no tensor passes through the coordinator. The arguments must outlive it.
class FederatedWorker {
 public:
  // What the user should be told goes to `notes`.
  FederatedWorker(const Job& job, const PlannedEngine& engine, Collective& collective,
                  const Weights& start, Device& device, ThreadPool& pool,
                  std::vector<std::string>& notes);

  // Trains this worker's clients, sums with the other workers, steps the model and scores it. All
  // of that is queued on the device before the host waits, once, for the round's figures.
  absl::StatusOr<pb::Report::Round> RunRound(const pb::Command::Round& round,
                                             const std::atomic<bool>& cancelled);

  // The server's steps, the model's floats, its integers, and then each moment; tensors in order.
  void Archive(StateArchive& archive);

  Weights weights() const { return aggregator_->model().ToWeights(engine_.layout(), device_); }

 private:
  void Measure(const Weights& weights);
  SumPlan PlanSum(const pb::Command::Round& round, absl::Span<const int> coarsenings) const;
  absl::StatusOr<StepOutcome> Attempt(const pb::Command::Round& round, const SumPlan& plan,
                                      const std::atomic<bool>& cancelled,
                                      pb::Report::Round& report);

  const Job& job_;
  Engine& engine_;
  const PlannedEngine& planned_;
  std::vector<std::string>& notes_;
  Collective& collective_;
  Device& device_;
  const Optimizer server_optimizer_;
  std::unique_ptr<Aggregator> aggregator_;
  int64_t server_steps_ = 0;
  // Of each tensor of the global model.
  std::vector<float> magnitudes_;
};

}  // namespace fedflock
