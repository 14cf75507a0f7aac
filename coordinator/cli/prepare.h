#pragma once

#include <string>
#include <vector>

#include "common/data/store.h"
#include "common/files.h"
#include "common/status.h"
#include "proto/messages.pb.h"

namespace fedflock {

// An experiment as the command line names it.
struct ExperimentSource {
  fs::path file;
  std::vector<std::string> overrides;
};

// An experiment whose files have been read, checked and stored as blobs.
struct PreparedRun {
  pb::Submission submission;
  Store store;
  pb::ModelGraph model;
};

// All of the user's files are read here, in the user's own process.
absl::StatusOr<PreparedRun> PrepareRun(const ExperimentSource& source,
                                       const pb::RunOptions& options, const BlobStore& blobs);

}  // namespace fedflock
