#pragma once

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "common/status.h"
#include "worker/engine/job.h"
#include "worker/flat/state.h"

namespace fedflock {

// Some of a request's visits, by their positions in it.
struct Positions {
  absl::Span<const int64_t> host;
  // The same, as int64 on the engine's device.
  at::Tensor device;
};

// Gives clients a start of their own, just before they train.
class StartSource {
 public:
  virtual ~StartSource() = default;

  // Row i of `states` holds the request's start for the client at `positions[i]`, and may be
  // changed. Where the request has a `guide_strength`, row i of `guides` must be written. Threads
  // of the pool call it at once.
  virtual void Prepare(absl::Span<const int64_t> positions, const ModelState& states,
                       const at::Tensor& guides) = 0;
};

// Changes each gradient before the optimiser sees it.
class GradientRule {
 public:
  virtual ~GradientRule() = default;

  // Each argument has a row for each client. Threads of the pool call it at once. A GPU captures
  // it, so it must read nothing back, and use only tensors that keep their addresses.
  virtual void Correct(const at::Tensor& gradients, const at::Tensor& weights,
                       const at::Tensor& guides) const = 0;
};

struct TrainRequest {
  // Longest first, and none of an empty client.
  absl::Span<const Visit> visits;
  // One state, or a stack of them.
  const ModelState& start;
  double lr_factor = 1;
  // Checked between steps.
  const std::atomic<bool>& cancelled;
  StartSource* source = nullptr;
  // The factor on the job's `Guidance`. Any but 0 needs a `source`.
  float guide_strength = 0;
  // For a job whose guidance is a rule: the same in every request.
  const GradientRule* rule = nullptr;
};

// Takes the clients' results as they finish.
class ResultSink {
 public:
  virtual ~ResultSink() = default;

  // Row i of `states` is the client at the i-th of `positions`: its model, or where the job returns
  // gradients, its mean gradient and its buffers. The tensors are on the engine's device, may be
  // changed, and are good only during the call. Threads of the pool call it at once, each with its
  // number.
  virtual void Add(int thread, const Positions& positions, const ModelState& states) = 0;
};

// One model of a stack, and some rows of a table. There is at least one.
struct Query {
  int64_t state_row = 0;
  absl::Span<const int32_t> rows;
};

// Takes the outputs for a query's rows, in host memory that is good only during the call. Threads
// of the pool call it at once.
using OutputSink =
    absl::FunctionRef<void(int thread, int64_t query, absl::Span<const float> outputs)>;

// Trains and scores models. It knows nothing of rounds, peers or gRPC. Results stay on its device,
// and may still be being computed when a call returns.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual const StateLayout& layout() const = 0;

  virtual int64_t clients_in_flight() const = 0;
  // Frees the clients' memory, and from now on trains at most `clients` at once.
  virtual void Shrink(int64_t clients) = 0;

  // Returns, for each client, the sum of its examples' losses and the number of steps that it
  // skipped, as doubles of the shape [clients, 2]. It enters the phase of training on its device.
  virtual absl::StatusOr<at::Tensor> Train(const TrainRequest& request, ResultSink& sink) = 0;

  // Returns, for each test batch from `first` up to `end`, the sums of its losses and of its
  // correct answers, as doubles of the shape [batches, 2].
  virtual absl::StatusOr<at::Tensor> Evaluate(const ModelState& state, int64_t first,
                                              int64_t end) = 0;

  // Returns those two sums for each query on the test table, as doubles of the shape [queries, 2].
  virtual absl::StatusOr<at::Tensor> ScoreEach(const ModelState& states,
                                               absl::Span<const Query> queries) = 0;

  // Runs each query in evaluation mode on the store's `table`. It waits for the device.
  virtual absl::Status Predict(const ModelState& states, const Table& table,
                               absl::Span<const Query> queries, OutputSink sink) = 0;
};

}  // namespace fedflock
