#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/tally.h"
#include "worker/engine/make_engine.h"
#include "worker/gossip/row_format.h"

namespace fedflock {

// How a node combines models. The first is its own, from which come the floats that are not
// combined, such as private ones.
struct MixRule {
  enum class Kind : uint8_t {
    // The weighted sum, and the largest of each integer.
    kSum,
    // The weighted sum of two, in the parameters that `key` names.
    kPart,
    kSample,
    // For matrix factorisation: two models, weighted item by item.
    kByItem,
    // For k-means: the first model, with its centroids in the order of the second's.
    kAlign,
    // The sum of two, but with the parameters that a user's function gives.
    kUser,
  };

  Kind kind = Kind::kSum;
  int32_t node = 0;
  int64_t key = 0;

  // For a user's function, the key holds the two models' ages.
  std::array<float, 2> ages() const { return std::bit_cast<std::array<float, 2>>(key); }
  void set_ages(std::array<float, 2> ages) { key = std::bit_cast<int64_t>(ages); }
};

struct MixTerm {
  int32_t row = 0;
  float weight = 0;
};

struct RowMix {
  MixRule rule;
  absl::Span<const MixTerm> terms;
  int32_t out = 0;
};

// What became of the updates of a round.
struct UpdateLog {
  Tally losses;
  int64_t examples = 0;
  int64_t skipped_steps = 0;
  std::vector<int64_t> diverged_nodes;

  // `figures` are those of `Engine::Train`, in host memory.
  void Record(const Job& job, absl::Span<const Visit> visits, const at::Tensor& figures,
              const bool* kept);
};

// What the rows below work with. All of it must outlive them.
struct RowContext {
  const Job& job;
  const RowFormat& format;
  const PlannedEngine& engine;
  Device& device;
  ThreadPool& pool;
  const std::atomic<bool>& cancelled;
  // For what the user should be told.
  std::vector<std::string>& notes;
};

// One worker's models, as numbered rows. In a batch, no row that is written is read, except that a
// mix or a visit may overwrite its own first input.
class ModelRows {
 public:
  struct Extremes {
    // For each tensor of the layout; 0 for one of integers.
    std::vector<float> magnitudes;
    std::vector<int64_t> integers;

    // Those of no rows.
    explicit Extremes(const StateLayout& layout)
        : magnitudes(layout.places().size()), integers(layout.integer_size(), INT64_MIN) {}
  };

  virtual ~ModelRows() = default;

  // Makes the rows below `rows` usable.
  virtual absl::Status Reserve(int64_t rows) = 0;
  // The most rows that one `Read` should take.
  virtual int64_t rows_at_once() const = 0;

  // Copies, as a matrix on the device.
  virtual at::Tensor Read(absl::Span<const int32_t> rows) = 0;
  virtual void Write(absl::Span<const int32_t> rows, const at::Tensor& values) = 0;

  virtual absl::Status Mix(absl::Span<const RowMix> mixes) = 0;
  // The visits are longest first. Where a result is not finite, `outs` gets the start instead.
  virtual absl::Status Train(absl::Span<const Visit> visits, absl::Span<const int32_t> outs,
                             double lr_factor) = 0;
  // Waits for the updates since the last call.
  virtual UpdateLog TakeLog() = 0;

  virtual absl::Status Predict(const Table& table, absl::Span<const Query> queries,
                               OutputSink sink) = 0;

  virtual absl::StatusOr<Extremes> Largest(absl::Span<const int32_t> rows) = 0;
  // For each float, on the device: the sum of its values times its tensor's scale, each rounded to
  // an int64.
  virtual absl::StatusOr<at::Tensor> SumRounded(absl::Span<const int32_t> rows,
                                                absl::Span<const double> scales) = 0;
  // Of each row's shared parameters from those of `mean`, a row on the device.
  virtual absl::StatusOr<std::vector<double>> SquaredDistances(absl::Span<const int32_t> rows,
                                                               const at::Tensor& mean) = 0;
};

// In host memory, for an engine that trains one client a thread.
std::unique_ptr<ModelRows> MakeHostRows(const RowContext& context);

// On any device, for a stacked engine. Rows from `device_rows` on are paged from host memory.
std::unique_ptr<ModelRows> MakeTensorRows(const RowContext& context, int64_t device_rows);

}  // namespace fedflock
