#pragma once

#include <map>

#include "coordinator/cli/sweep_file.h"

namespace fedflock {

// Writes results.csv and runs.csv in `out`, from the summaries of the sweep's runs. `failures` has
// those that have none, by their folders.
absl::Status WriteSweepTables(const Sweep& sweep, const std::map<fs::path, absl::Status>& failures,
                              const fs::path& out);

}  // namespace fedflock
