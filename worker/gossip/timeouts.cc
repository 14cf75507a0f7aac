#include "worker/gossip/timeouts.h"

#include <algorithm>

#include "common/random.h"
#include "common/shape.h"

namespace fedflock {

Timeouts::Timeouts(const pb::Experiment& experiment, int32_t nodes)
    : seed_(experiment.seed()),
      round_ticks_(experiment.gossip().round_ticks()),
      synchronous_(experiment.gossip().timing() == pb::Gossip::sync),
      clocks_(nodes),
      due_(round_ticks_) {
  const auto mean = static_cast<double>(round_ticks_);
  for (int32_t node = 0; node < nodes; ++node) {
    RandomStream random(seed_, Purpose::kTimeout, {node});
    clocks_[node] = synchronous_
                        ? static_cast<int32_t>(random.Below(round_ticks_))
                        : std::max(static_cast<int32_t>(mean + mean / 10 * random.Normal()), 1);
  }
}

void Timeouts::StartRound(int64_t round) {
  for (std::vector<int32_t>& nodes : due_) nodes.clear();
  const int64_t first = (round - 1) * round_ticks_;
  for (int32_t node = 0; node < std::ssize(clocks_); ++node) {
    const int64_t period = synchronous_ ? round_ticks_ : clocks_[node];
    for (int64_t offset = synchronous_ ? clocks_[node] : RoundUp(first, period) - first;
         offset < round_ticks_; offset += period) {
      due_[offset].push_back(node);
    }
  }
}

absl::Span<const int32_t> Timeouts::At(int64_t tick) {
  std::vector<int32_t>& nodes = due_[tick % round_ticks_];
  if (nodes.size() > 1)
    RandomStream(seed_, Purpose::kFiringOrder, {tick}).Shuffle(absl::MakeSpan(nodes));
  return nodes;
}

}  // namespace fedflock
