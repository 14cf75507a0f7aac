#pragma once

#include <string_view>

#include "common/files.h"

namespace fedflock {

// The names in a run's folder.
inline constexpr std::string_view kExperimentFile = "experiment.yaml";
inline constexpr std::string_view kMetricsFile = "metrics.jsonl";
inline constexpr std::string_view kModelFile = "model.safetensors";
inline constexpr std::string_view kNodesFile = "nodes.safetensors";
inline constexpr std::string_view kClientsFile = "clients.safetensors";
inline constexpr std::string_view kBestFile = "best.safetensors";
inline constexpr std::string_view kClientScoresFile = "clients.jsonl";
inline constexpr std::string_view kSummaryFile = "summary.json";
inline constexpr std::string_view kReportFile = "report.html";
inline constexpr std::string_view kSetupFile = "setup.json";
inline constexpr std::string_view kTimelineFile = "timeline.jsonl";
inline constexpr std::string_view kBoardFile = "events.out.tfevents.fedflock";
inline constexpr std::string_view kCheckpointFolder = "checkpoint";

// Where a run keeps its files.
struct RunPlace {
  // Empty for a dry run and a driven one.
  fs::path folder;
  // Whether to go on with a run that the folder holds, and not refuse it.
  bool resume = false;
};

// Fails where `folder` holds any of a run's files. It creates nothing.
absl::Status CheckFree(const fs::path& folder);

}  // namespace fedflock
