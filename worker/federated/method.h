#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "common/protocol.h"
#include "proto/messages.pb.h"
#include "worker/federated/client_memory.h"
#include "worker/federated/server_state.h"
#include "worker/federated/update_space.h"

namespace fedflock {

class UserState;

// What the parts of a method work with. All of it outlives them.
struct MethodContext {
  const Job& job;
  Engine& engine;
  Device& device;
  ThreadPool& pool;
  Collective& collective;
  ServerState& server;
  // Where the updates are summed: the server itself, unless a user's step stands between.
  ServerState& sum;
  const UpdateSpace& space;
  ClientMemory& memory;
  // The clients' own tensors, if they have any.
  ClientRows* personal;
  // Null unless a user's method acts in the rounds.
  UserState* user;
  // What the user should be told.
  std::vector<std::string>& notes;

  const pb::Federated& federated() const { return job.experiment.federated(); }
  const StateLayout& layout() const { return engine.layout(); }
  int64_t WeightOf(const Visit& visit) const {
    return ClientWeight(federated(), job.store.ClientSize(visit.client));
  }
  // Of one model, or of a stack.
  at::Tensor ParametersOf(const ModelState& states) const {
    return states.floats.narrow(-1, 0, layout().parameter_size());
  }
  // A stack of copies of the global model.
  ModelState GlobalCopies(int64_t count) const {
    const auto copies = [&](const at::Tensor& one) {
      return one.new_empty({count, one.numel()}).copy_(one);
    };
    return {copies(server.model().floats), copies(server.model().integers)};
  }
  // For each row, [rows, 1]: whether it holds values so large that a method could overflow on them.
  at::Tensor HasDiverged(const ModelState& states) const {
    return space.Largest(states.floats).lt(1e20).logical_not_();
  }
};

// One attempt at a round, on one worker.
struct Round {
  const pb::Command::Round& plan;
  absl::Span<const Visit> visits;
  const std::atomic<bool>& cancelled;
  pb::Report::Round& report;

  // Parts may set these three in `Begin`.
  const GradientRule* rule = nullptr;
  float guide_strength = 0;
  double clip = 0;
  // By position, from `Conclude` on: whether the client diverged, so that nothing of it counts.
  std::vector<bool> rejected;
  // Parts may set these three up to `Conclude`.
  double server_lr_factor = plan.server_lr_factor();
  Averaging averaging;
  bool must_repeat = false;

  std::vector<int64_t> ClientsAt(absl::Span<const int64_t> positions) const;
  // How many clients that were not rejected have `flags` set.
  int64_t CountAccepted(const std::vector<bool>& flags) const;
  // The position at which the server itself adds a row to the sum, with weight 1.
  int64_t server_position() const { return std::ssize(visits); }
};

// What some clients send. On a stacked engine it includes clients that have diverged.
struct Updates {
  int thread;
  const Positions& positions;
  // [clients, parameter_size]: the starting parameters minus the trained ones, or the gradients.
  const at::Tensor& values;
  // `values` are the parameters of these.
  const ModelState& states;
  // [clients, 1]. A part may reject more, before any other counts on them.
  const at::Tensor& rejected;
};

// One part of a federated method. Parts are called in order, at each of the points below. What
// lasts beyond the round changes only in `Commit`, or in `ClientRows`, since a round may be
// repeated. All ranks reach `Conclude` and `Commit` together, so those may use the collective.
class Method {
 public:
  explicit Method(const MethodContext& context) : context_(context) {}
  virtual ~Method() = default;

  // Before the sum begins, and after.
  virtual void Open(const Round& /*round*/) {}
  virtual void Begin(Round& /*round*/) {}
  // Threads of the pool call the next three at once. As `StartSource::Prepare`.
  virtual void Start(const Round& /*round*/, absl::Span<const int64_t> /*positions*/,
                     const ModelState& /*states*/, const at::Tensor& /*guides*/) {}
  // Sees the trained models.
  virtual void Keep(const Round& /*round*/, const Positions& /*positions*/,
                    const ModelState& /*states*/) {}
  virtual void Change(const Round& /*round*/, const Updates& /*updates*/) {}
  // For more work on the engine, which is repeated with the rest if memory runs out.
  virtual absl::Status TrainMore(const Round& /*round*/) { return absl::OkStatus(); }
  // Before the all-reduce and the server step.
  virtual absl::Status Conclude(Round& /*round*/) { return absl::OkStatus(); }
  // After a server step that stands.
  virtual absl::Status Commit(const Round& /*round*/) { return absl::OkStatus(); }
  // State that all ranks hold alike.
  virtual void Archive(StateArchive& /*archive*/) {}

 protected:
  const MethodContext& context() const { return context_; }
  // Adds one model's worth of values at `Round::server_position`.
  void AddToSum(const Round& round, const ModelState& row) const {
    AddTo(context_.sum, round, row);
  }
  void AddTo(ServerState& state, const Round& round, const ModelState& row) const;

 private:
  const MethodContext& context_;
};

}  // namespace fedflock
