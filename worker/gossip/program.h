#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "worker/gossip/node.h"
#include "worker/gossip/stage.h"

namespace fedflock {

// Work on models, written down as if it ran at once, one event after another, and run later in
// batches. Each piece goes in the first stage after those that compute its inputs, on the worker of
// its node, to which the inputs are sent.
//
// Every worker makes the same calls in the same order, and keeps only its own part. A result has
// the ages of its first input, and the caller may change them before it uses the result.
class Program {
 public:
  struct Term {
    const Model* model = nullptr;
    double weight = 0;
  };

  // Rows below `near_rows` are used first. Phases are entered on `clock`. The arguments must
  // outlive it, and it must outlive its models.
  Program(const RowContext& context, ModelRows& rows, int64_t near_rows, Collective& collective,
          Device& clock);

  // A model of age 0 that `worker` has yet to `Fill`.
  Model Declare(int worker);
  // Gives this worker's declared `models` the rows of `values`.
  absl::Status Fill(absl::Span<const Model> models, const at::Tensor& values);

  // The same model on `worker`.
  Model Fetch(const Model& model, int worker) {
    return model->worker == worker ? model : Send(model, worker);
  }
  // `start` after an update on the node's data.
  Model Train(Node& node, const Model& start);
  // At least two terms, and exactly two unless the rule is a sum.
  Model Mix(int worker, const MixRule& rule, absl::Span<const Term> terms);

  // For the updates that run from now on.
  void set_lr_factor(double factor) { lr_factor_ = factor; }

  // Afterwards each of this worker's models has its row.
  absl::Status Run();
  // Call it between events: it bounds the memory of work that is put off.
  absl::Status RunIfFull() { return pending_ < window_ ? absl::OkStatus() : Run(); }

 private:
  enum Batch : uint8_t { kTransfer, kMix, kTrain, kBatches };

  // A result of the first such batch after step `after`, with the ages of `like`.
  Model Result(Batch batch, int64_t after, int worker, const Model& like);
  Stage& StageOf(const Model& result);
  Model Send(const Model& model, int worker);
  Model SumInGroups(int worker, absl::Span<const Term> terms);

  const RowContext context_;
  ModelRows& rows_;
  Device& clock_;
  const int rank_;
  // How many pieces of work, on all workers, are put off at most.
  const int64_t window_;
  Versions versions_;
  StageRunner runner_;
  std::vector<Stage> stages_;
  // The window's transfers by their source and target, with a reference to each end.
  absl::flat_hash_map<std::pair<Version*, int>, std::pair<Model, Model>> sent_;
  // Steps count batches from the start of the run. These are the window's first and last.
  int64_t first_step_ = 0;
  int64_t last_step_ = -1;
  int64_t pending_ = 0;
  double lr_factor_ = 1;
};

}  // namespace fedflock
