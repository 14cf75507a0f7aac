#pragma once

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "common/status.h"
#include "worker/engine/job.h"
#include "worker/flat/state.h"

namespace fedflock {

struct TrainRequest {
  // Longest first, and none of an empty client.
  absl::Span<const Visit> visits;
  // One state, or a stack of them.
  const ModelState& start;
  double lr_factor = 1;
  // Checked between steps.
  const std::atomic<bool>& cancelled;
};

// Takes the clients' results as they finish.
class ResultSink {
 public:
  virtual ~ResultSink() = default;

  // Row i of `states` is the client at `positions[i]` of the request: its model, or where the job
  // returns gradients, its mean gradient and its buffers. The tensors are on the engine's device,
  // and good only during the call. Threads of the pool call it at once, each with its number.
  virtual void Add(int thread, const at::Tensor& positions, const ModelState& states) = 0;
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

  // Runs each query in evaluation mode on the store's `table`. It waits for the device.
  virtual absl::Status Predict(const ModelState& states, const Table& table,
                               absl::Span<const Query> queries, OutputSink sink) = 0;
};

}  // namespace fedflock
