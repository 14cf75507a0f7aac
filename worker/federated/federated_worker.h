#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "common/model/weights.h"
#include "common/status.h"
#include "proto/messages.pb.h"
#include "worker/collective/collective.h"
#include "worker/engine/engine.h"
#include "worker/federated/aggregator.h"

namespace fedflock {

// One worker's part in a federated run. Every worker holds the global model and takes the same
// server step, so no tensor passes through the coordinator. The arguments must outlive it.
class FederatedWorker {
 public:
  FederatedWorker(const Job& job, Engine& engine, Collective& collective, const Weights& start,
                  at::Device device, ThreadPool& pool);

  // Trains this worker's clients, sums with the other workers, steps the model and scores it.
  absl::StatusOr<pb::Report::Round> RunRound(const pb::Command::Round& round,
                                             const std::atomic<bool>& cancelled);

  Weights weights() const { return aggregator_->model().ToWeights(engine_.layout()); }

 private:
  SumPlan PlanSum(const pb::Command::Round& round, absl::Span<const int> coarsenings) const;
  absl::StatusOr<StepOutcome> Attempt(const pb::Command::Round& round, const SumPlan& plan,
                                      const std::atomic<bool>& cancelled,
                                      pb::Report::Round& report);
  absl::Status Evaluate(const pb::Command::Round& round, pb::Report::Round& report);

  const Job& job_;
  Engine& engine_;
  Collective& collective_;
  const Optimizer server_optimizer_;
  std::unique_ptr<Aggregator> aggregator_;
  int64_t server_steps_ = 0;
  // Of each tensor of the global model.
  std::vector<float> magnitudes_;
};

}  // namespace fedflock
