#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/plan.h"
#include "coordinator/runs/checkpoints.h"
#include "coordinator/runs/run_place.h"
#include "proto/runs.pb.h"

namespace fedflock {

class LiveReport;
class MetricsFile;

// Writes the files of one run, and keeps other processes from doing so. The arguments must outlive
// it.
class RunFolder {
 public:
  RunFolder(const RunPlace& place, const PlannedRun& run, const BlobStore& blobs);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  // Checks what the folder holds, and finds the checkpoint to go on from. It changes none of a
  // run's files, and returns what the user should be told.
  absl::StatusOr<std::vector<std::string>> Open();
  // Each time that workers have accepted the run. The first call starts its files, or cuts them
  // back to the checkpoint.
  absl::Status Begin(const pb::RunEvent::Started& started);

  Checkpoints& checkpoints() { return checkpoints_; }
  // Makes a checkpoint of `progress` and this run's description. Another thread may add rounds
  // meanwhile.
  absl::Status Commit(pb::Checkpoint progress);

  int64_t rounds_written() const;
  absl::Status AddRound(const pb::RoundMetrics& round);
  // Of every round that is played, even again. `reports` are by rank.
  void AddActivity(int64_t round, absl::Span<const pb::Report> reports);
  // Replaces those of the last evaluation.
  absl::Status WriteClientScores(std::string_view lines) const;
  // `weights` are safetensors. With none, there is no best model.
  absl::Status WriteBest(std::string_view weights) const;
  // For the next two, the blobs must hold the results.
  absl::Status WriteModels(const pb::Results& results) const;
  // `totals` are in the order of the workers.
  absl::Status Finish(const pb::RunEvent::Started& started, const pb::Results& results,
                      absl::Span<const pb::WorkerTotals> totals, const pb::Standing& standing);
  // For a run that is left unfinished, as `state` says.
  void Abandon(std::string_view state);
  // Why the report is missing or old, if it is.
  const absl::Status& report_failure() const { return report_failure_; }

 private:
  absl::Status StartFiles();
  absl::Status WriteModel(std::string_view weights, std::string_view file_name) const;

  const RunPlace& place_;
  const PlannedRun& run_;
  const BlobStore& blobs_;
  pb::Checkpoint description_;
  std::optional<FolderLock> lock_;
  Checkpoints checkpoints_;
  std::unique_ptr<LiveReport> report_;
  absl::Status report_failure_;
  std::unique_ptr<MetricsFile> metrics_;
};

// The files that a run's folder holds now, by their relative names, in an order in which they can
// be copied while the run goes on. The summary is last. With `only`, it is that file alone.
absl::StatusOr<std::vector<std::pair<std::string, MappedFile>>> MapRunFiles(const fs::path& folder,
                                                                            std::string_view only);

}  // namespace fedflock
