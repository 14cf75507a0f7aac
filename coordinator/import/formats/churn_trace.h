#pragma once

#include <cstdint>

#include "common/files.h"
#include "common/gossip/churn.h"
#include "common/status.h"

namespace fedflock {

// Reads a table of `node,start,end`, and unites the stretches that overlap. Errors name the file.
absl::StatusOr<ChurnTrace> ReadChurnTrace(const fs::path& path, double ticks_per_unit,
                                          int64_t nodes);

}  // namespace fedflock
