#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "common/gossip/topology.h"

namespace fedflock {

// The worker of each node, chosen so that few edges cross and each worker's part of the nodes'
// positive `loads` is near its part of `capacities`. Every process gets the same answer.
std::vector<int32_t> PlaceNodes(const Topology& topology, absl::Span<const int64_t> loads,
                                absl::Span<const int32_t> capacities);

}  // namespace fedflock
