#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "common/model/weights.h"
#include "common/status.h"
#include "proto/messages.pb.h"
#include "worker/engine/make_engine.h"
#include "worker/engine/user/row_function.h"
#include "worker/federated/pipeline.h"
#include "worker/federated/user_state.h"

namespace fedflock {

// One worker's part in a federated run. Every worker holds the global model and takes the same
// server step, so no tensor passes through the coordinator. The arguments must outlive it.
class FederatedWorker {
 public:
  // What it would like to keep on the device, beside the engine.
  static int64_t WantedBytes(const Job& job);

  // What the user should be told goes to `notes`.
  FederatedWorker(const pb::Command::Start& start, const Job& job, const PlannedEngine& engine,
                  Collective& collective, const Weights& weights, Device& device, ThreadPool& pool,
                  std::vector<std::string>& notes);

  // Trains this worker's clients, sums with the other workers, steps the model and scores it. In
  // plain FedAvg all of that is queued on the device before the host waits, once, for the figures.
  absl::StatusOr<pb::Report::Round> RunRound(const pb::Command::Round& plan,
                                             const std::atomic<bool>& cancelled);

  // These two are as in `ActiveRun`. The state is the server's steps, its model and moments, what
  // the method's parts hold, and the clients' rows.
  absl::Status Archive(StateArchive& archive);
  absl::StatusOr<pb::Results> Export(const BlobStore& blobs, bool model_only);

 private:
  // False where the round must be repeated.
  absl::StatusOr<bool> Attempt(Round& round);
  absl::StatusOr<at::Tensor> Train(Round& round);
  absl::Status AddUserMetrics(const pb::Command::Round& plan, pb::Report::Round& report);
  absl::Status Commit(const Round& round, const StepOutcome& outcome);
  template <std::invocable Work>
  std::invoke_result_t<Work> WithinMemory(Work work) {
    return planned_.WithinMemory(work, device_, context_.notes);
  }

  const Job& job_;
  const PlannedEngine& planned_;
  Collective& collective_;
  Device& device_;
  const Optimizer server_optimizer_;
  ServerState server_;
  const UpdateSpace space_;
  ClientMemory memory_;
  // Each is null unless a user's method needs it.
  const std::unique_ptr<UserState> user_;
  const std::unique_ptr<ServerState> user_sum_;
  const MethodContext context_;
  std::vector<std::unique_ptr<RowFunction>> metrics_;
  std::optional<Pipeline> pipeline_;
  int64_t server_steps_ = 0;
};

}  // namespace fedflock
