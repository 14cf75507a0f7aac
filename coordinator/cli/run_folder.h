#pragma once

#include <fstream>
#include <string_view>

#include "common/files.h"
#include "common/status.h"
#include "coordinator/cli/prepare.h"
#include "proto/messages.pb.h"

namespace fedflock {

// Writes the files of one run.
class RunFolder {
 public:
  // Fails where `path` holds any of a run's files. It creates nothing.
  static absl::Status CheckFree(const fs::path& path);

  // Starts the folder at `path`, or where that is empty, a new one under runs/ named for `name`.
  // `run` must outlive the result.
  static absl::StatusOr<RunFolder> Create(const fs::path& path, std::string_view name,
                                          const PreparedRun& run,
                                          const pb::RunEvent::Started& started);

  absl::Status AddRound(const pb::RoundMetrics& round);
  // `blobs` must hold the results.
  absl::Status Finish(const pb::RunEvent::Finished& finished, const BlobStore& blobs);

  const fs::path& path() const { return path_; }

 private:
  struct Totals {
    int64_t clients = 0;
    int64_t examples = 0;
    int64_t bytes_sent = 0;
    double seconds = 0;
    int64_t messages_sent = 0;
    int64_t messages_lost = 0;
    int64_t bytes_lost = 0;
  };

  RunFolder(fs::path path, const PreparedRun& run, pb::RunEvent::Started started)
      : path_(std::move(path)), run_(&run), started_(std::move(started)) {}

  fs::path path_;
  const PreparedRun* run_;
  pb::RunEvent::Started started_;
  std::ofstream metrics_;
  pb::RoundMetrics last_round_;
  Totals totals_;
};

}  // namespace fedflock
