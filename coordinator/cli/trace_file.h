#pragma once

#include <fstream>

#include "common/files.h"
#include "common/status.h"
#include "proto/runs.pb.h"

namespace fedflock {

// A trace of the coordinator and all workers, in the JSON array format that Perfetto opens. That
// format needs no closing bracket, so the trace of an interrupted run opens too.
class TraceFile {
 public:
  static absl::StatusOr<TraceFile> Create(const fs::path& path);

  // Names the workers, each time that they change.
  void Start(const pb::RunEvent::Started& started);
  absl::Status AddRound(const pb::RoundMetrics& round);
  absl::Status Finish();

 private:
  explicit TraceFile(const fs::path& path) : path_(path), out_(path) {}
  absl::Status Flush();

  fs::path path_;
  std::ofstream out_;
  // Times count from here, which keeps them exact as doubles.
  int64_t origin_nanos_ = 0;
};

}  // namespace fedflock
