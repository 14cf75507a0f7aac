#pragma once

#include <cstdint>

#include "common/files.h"
#include "common/gossip/topology.h"
#include "common/status.h"

namespace fedflock {

// Reads an edge list, a Matrix Market file or an adjacency matrix, which must have the data's
// number of `nodes`. Errors name the file.
absl::StatusOr<Topology> ReadEdgeList(const fs::path& path, bool directed, int64_t nodes);

}  // namespace fedflock
