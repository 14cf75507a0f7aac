#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/engine/engine.h"
#include "worker/flat/optimizer.h"
#include "worker/thread_pool.h"

namespace fedflock {

// The int64 buffer that workers sum: one value for each float of the state, then the fields below.
struct SumLayout {
  SumLayout(const StateLayout& state, int rank, int ranks)
      : weight(state.float_size()),
        overflows(weight + 1),
        integers(overflows + std::ssize(state.places())),
        own_integers(integers + rank * state.integer_size()),
        size(integers + ranks * state.integer_size()) {}

  // Of the accepted clients.
  int64_t weight;
  // For each tensor, above zero if some finite update did not fit.
  int64_t overflows;
  // Each rank's maxima of the integer buffers, in a row that the others leave zero.
  int64_t integers;
  int64_t own_integers;
  int64_t size;
};

// How one round's results are turned into integers.
struct SumPlan {
  // For each client of the request.
  std::vector<int64_t> weights;
  // For each tensor: a value counts as round(value * scale * weight), and must lie within `bound`.
  std::vector<double> scales;
  std::vector<double> bounds;
};

// How the sums become means.
struct Averaging {
  // With 0, they are divided by the weight of the accepted clients.
  double denominator = 0;
  // A factor on the parameters' mean.
  double gain = 1;
};

struct StepOutcome {
  // Whether the model took a step: not after an overflow, nor in a round without weight.
  bool stepped = false;
  std::vector<int64_t> overflowed_tensors;
  // This worker's rejected clients, as positions in the request.
  std::vector<int64_t> diverged;
  // For each tensor of the model as it now is, the largest magnitude; 0 for integer tensors.
  std::vector<float> magnitudes;
  uint32_t checksum = 0;
};

struct AggregatorOptions {
  const StateLayout& layout;
  UpdateRule server_rule;
  // Whether clients return gradients. Otherwise their change to each parameter is summed. Buffers
  // are summed as they are, so that a mean of variances cannot round below zero.
  bool sums_gradients = false;
  int rank = 0;
  int ranks = 1;
};

// The global model, the server optimiser's state, and the exact sum of a round's results. A round
// is `Begin`, any number of `Add`, an all-reduce of `LocalSum`, `Step` and `Outcome`. `Begin` drops
// whatever was added since the last step.
class Aggregator : public ResultSink {
 public:
  virtual const ModelState& model() const = 0;
  // The server optimiser's buffers, each of the parameters' size. Between rounds these and the
  // model may be overwritten.
  virtual std::vector<at::Tensor> Moments() = 0;

  virtual void Begin(const SumPlan& plan) = 0;
  virtual absl::StatusOr<at::Tensor> LocalSum() = 0;
  virtual absl::Status Step(StepSize<float> size, Averaging averaging) = 0;
  // The only call that waits for the device.
  virtual StepOutcome Outcome() = 0;
};

// For a model in host memory, with the threads of `pool`.
std::unique_ptr<Aggregator> MakeHostAggregator(const AggregatorOptions& options, ModelState start,
                                               ThreadPool& pool);

// For a model on a device that has `kernels`.
std::unique_ptr<Aggregator> MakeTensorAggregator(const AggregatorOptions& options, ModelState start,
                                                 Device& device);

}  // namespace fedflock
