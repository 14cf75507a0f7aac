#pragma once

#include <cstdint>
#include <vector>

#include "common/gossip/topology.h"
#include "common/random.h"

// The undirected edges of random graphs, for options that have passed `CompleteTopology`.
namespace fedflock {

using Edges = std::vector<Topology::Edge>;

Edges RegularEdges(int32_t nodes, int64_t degree, RandomStream& random);
Edges ErdosRenyiEdges(int32_t nodes, double chance, RandomStream& random);
// It grows from a star of `m` + 1 nodes.
Edges BarabasiAlbertEdges(int32_t nodes, int64_t m, RandomStream& random);
Edges SmallWorldEdges(int32_t nodes, int64_t degree, double chance, RandomStream& random);

}  // namespace fedflock
