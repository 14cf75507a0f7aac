#pragma once

#include <cstdint>

#include "common/gossip/topology.h"

namespace fedflock {

// Checks that such a graph exists on `nodes` nodes and is within `kMaxEdges`, and fills in the
// options that are left out. An error starts with the option's name.
absl::Status CompleteTopology(int64_t nodes, pb::Topology& topology);

bool ChangesByRound(const pb::Topology& topology);

// The graph of `round`, counted from 1, for any complete `topology` but a file.
Topology DrawTopology(const pb::Topology& topology, int64_t nodes, int64_t seed, int64_t round);

}  // namespace fedflock
