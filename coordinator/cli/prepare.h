#pragma once

#include <string>
#include <vector>

#include "common/files.h"
#include "common/status.h"
#include "coordinator/plan.h"

namespace fedflock {

// An experiment as the command line names it.
struct ExperimentSource {
  fs::path file;
  std::vector<std::string> overrides;
};

// All of the user's files are read here, in the user's own process.
absl::StatusOr<PlannedRun> PrepareRun(pb::Experiment experiment, const pb::RunOptions& options,
                                      const BlobStore& blobs);
absl::StatusOr<PlannedRun> PrepareRun(const ExperimentSource& source, const pb::RunOptions& options,
                                      const BlobStore& blobs);

}  // namespace fedflock
