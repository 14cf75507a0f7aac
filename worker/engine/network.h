#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/types/span.h"
#include "worker/engine/job.h"
#include "worker/engine/score.h"
#include "worker/flat/layout.h"

namespace fedflock {

// The flat buffers of one model in host memory.
struct HostState {
  float* floats = nullptr;
  int64_t* integers = nullptr;
};

// One thread's means of running one of a model's graphs on the CPU.
class Network {
 public:
  virtual ~Network() = default;

  // Adds `scale` times the mean gradient of the batch to `target`, updates the buffers of `state`,
  // and returns the sum of the losses. `target` may be the weights themselves if `CanStepInPlace`.
  // It must be, in a job that steps plainly and has no guidance; some weights may then lag until
  // the visit's last batch.
  virtual double AddGradient(const ClientBatches& batch, HostState state, float scale,
                             float* target) = 0;
  virtual bool CanStepInPlace(int64_t rows) const = 0;

  // Writes the outputs for each of `rows` in turn. Where rows affect each other, they go in batches
  // of `kTestBatchRows`.
  virtual void Predict(const Table& table, absl::Span<const int32_t> rows, HostState state,
                       float* outputs) = 0;
  // For a test batch. By default it scores what `Predict` gives.
  virtual Score ScoreBatch(const Job& job, const Job::Batch& batch, HostState state);
};

enum class Mode : uint8_t { kTrain, kEvaluate };

// What sets the CPU engines apart.
struct NetworkSource {
  StateLayout layout;
  // The rows that a network trains on at once, and scores at once.
  int64_t pass_rows = 0;
  int64_t test_pass_rows = 0;
  // The layout is the one above, which the caller keeps alive.
  std::function<std::unique_ptr<Network>(Mode, const StateLayout&)> make;
};

// Rows lie far apart, and a small model's step takes no longer than fetching them from memory.
void PrefetchRows(const Table& table, absl::Span<const int32_t> rows);

// Writes examples as the model sees them, in PyTorch's order.
class RowGatherer {
 public:
  explicit RowGatherer(const Job& job);

  void Gather(const Table& table, int64_t row, float* out) { Write(table, row, nullptr, 0, out); }
  // Row number `index` of a training batch, with any random crop and flip.
  void Gather(const ClientBatches& batch, int64_t index, float* out) {
    Write(job_.store.train(), batch.rows()[index], &batch, index, out);
  }

 private:
  void Write(const Table& table, int64_t row, const ClientBatches* batch, int64_t index,
             float* out);

  const Job& job_;
  // The whole image. Empty where it is not changed.
  std::vector<float> image_;
};

// Writes the features of `row`, scaled.
void GatherRow(const Store& store, const Table& table, int64_t row, float* out);

}  // namespace fedflock
