#include "coordinator/runs/run_place.h"

namespace fedflock {

absl::Status CheckFree(const fs::path& folder) {
  for (const std::string_view name : {kMetricsFile, kExperimentFile, kModelFile, kNodesFile,
                                      kClientsFile, kBestFile, kClientScoresFile, kSummaryFile,
                                      kCheckpointFolder, kReportFile, kSetupFile, kTimelineFile}) {
    std::error_code ignored;
    if (!fs::exists(folder / name, ignored)) continue;
    return BadInput("--out: ", folder.string(), " already holds a run: it has ", name,
                    ". Choose another folder, or go on with that run by `fedflock run --resume`");
  }
  return absl::OkStatus();
}

}  // namespace fedflock
