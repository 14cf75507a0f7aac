#pragma once

#include <memory>
#include <vector>

#include "common/files.h"
#include "common/status.h"
#include "proto/runs.pb.h"

struct sqlite3;

namespace fedflock {

// The runs that a coordinator has been given, in SQLite. A change is on disk when its call returns.
// For one thread at a time.
class RunRecords {
 public:
  // In the folder runs/ of `state`, which must exist, or where that is empty, in memory.
  static absl::StatusOr<RunRecords> Open(const fs::path& state);

  // Gives the run the next number.
  absl::StatusOr<pb::RunStatus> Add(const pb::Submission& submission);
  absl::Status Update(const pb::RunStatus& status);

  // For run 0, those of all runs in order. A run that has not ended is `queued`.
  absl::StatusOr<std::vector<pb::RunStatus>> Statuses(int64_t run) const;
  absl::StatusOr<pb::Submission> SubmissionOf(int64_t run) const;

 private:
  std::shared_ptr<sqlite3> database_;
};

}  // namespace fedflock
