#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "worker/engine/job.h"
#include "worker/flat/optimizer.h"

namespace fedflock {

// All that the operators of a stacked step depend on, other than the contents of tensors. Sizes are
// rounded up so that a run meets only a few.
struct StepShape {
  // The step runs the first `slots` slots, on `width` rows each.
  int64_t slots = 0;
  int64_t width = 0;
  // Whether some of those rows only pad a shorter batch.
  bool padded = false;

  auto operator<=>(const StepShape&) const = default;
};

// The fields of one slot's record for one step, each an int64.
struct SlotRecord {
  // How many of the rows are real: 0 for a slot that sits the step out.
  static constexpr int64_t kRowCount = 0;
  // Two floats: a `StepSize`, or where the job returns gradients, the batch's share and 0.
  static constexpr int64_t kStepSize = 1;
  // The low and high half of a key for each dropout.
  static constexpr int64_t kKeys = 2;
  static int64_t KeyField(absl::Span<const int> dropout_nodes, int node) {
    return kKeys + 2 * (std::ranges::find(dropout_nodes, node) - dropout_nodes.begin());
  }
  // The age of each of the job's aged parts.
  static constexpr int64_t AgesField(size_t dropouts) {
    return kKeys + 2 * static_cast<int64_t>(dropouts);
  }
  // The numbers of the rows follow those.
};

// A range of the table that `SlotSchedule::Next` writes.
struct TableRange {
  int64_t begin = 0;
  int64_t size = 0;
};

// One step of all slots.
struct Tick {
  StepShape shape;
  // Slots that take a new client before the step, the rows that those start from, and their
  // positions in the request.
  TableRange starting_slots;
  TableRange starting_rows;
  TableRange starting_positions;
  TableRange records;
  // Slots whose client is done after it, and those clients' positions in the request.
  TableRange finishing_slots;
  TableRange finishing_positions;
};

// Plans, on the host alone, which client is in which slot at each step. When a client finishes the
// next takes its slot, and the slots that still have work come first. For a graph that cannot be
// padded, a step is at the size that most slots' batches have, and the other slots wait.
class SlotSchedule {
 public:
  // Writes where each of some training rows will be on the device.
  using Admit = std::function<void(absl::Span<const int32_t> rows, int64_t* places)>;

  // `dropout_nodes` are the numbers of the graph's nodes that need keys.
  SlotSchedule(const Job& job, int64_t slots, std::vector<int> dropout_nodes, Admit admit);

  // Plans for those of `visits` that are at `positions`.
  void Start(absl::Span<const Visit> visits, absl::Span<const int64_t> positions, double lr_factor);
  // Appends the next tick's numbers to `table`. Empty after the last.
  std::optional<Tick> Next(std::vector<int64_t>& table);

 private:
  struct Slot {
    ClientBatches batches;
    // Positions in the request, with the current client last.
    std::vector<int64_t> queue;
    bool busy = false;
    // Whether its batch has yet to be trained on.
    bool waiting = false;
  };

  StepShape NextShape() const;
  void WriteRecord(const ClientBatches& batches, bool counts, absl::Span<int64_t> record) const;

  const Job& job_;
  const Optimizer optimizer_;
  const std::vector<int> dropout_nodes_;
  const int64_t aged_parts_ = job_.AgedParts();
  const bool returns_gradient_ = job_.ReturnsGradient();
  const Admit admit_;
  std::vector<Slot> slots_;
  absl::Span<const Visit> visits_;
  double lr_factor_ = 1;
  // Slots that still have work.
  int64_t active_ = 0;
};

}  // namespace fedflock
