#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "proto/experiment.pb.h"

namespace fedflock {

// The ticks at which nodes act by themselves.
class Timeouts {
 public:
  Timeouts(const pb::Experiment& experiment, int32_t nodes);

  // Rounds count from 1.
  void StartRound(int64_t round);
  // The nodes that time out at `tick` of that round, in the order in which they act. Call it once.
  absl::Span<const int32_t> At(int64_t tick);

 private:
  const int64_t seed_;
  const int64_t round_ticks_;
  const bool synchronous_;
  // Each node's offset in the round, or its period.
  std::vector<int32_t> clocks_;
  // For each tick of the round.
  std::vector<std::vector<int32_t>> due_;
};

}  // namespace fedflock
