#include "coordinator/runs/run_folder.h"

#include <array>
#include <cstdio>

#include "common/data/safetensors_layout.h"
#include "common/experiment/schema.h"
#include "common/model/frozen.h"
#include "common/model/graph.h"

#include "coordinator/report/live_report.h"
#include "coordinator/runs/metrics_file.h"
#include "coordinator/runs/resume.h"
#include "coordinator/runs/summary.h"

namespace fedflock {
namespace {

// While a finished run goes on for more rounds, its results are kept under other names, so that
// they are neither lost nor taken for the new ones. The summary goes first.
constexpr std::array kResultFiles{kSummaryFile, kModelFile, kNodesFile, kClientsFile};

fs::path SetAsideName(const fs::path& folder, std::string_view name) {
  return folder / absl::StrCat("earlier-", name);
}

absl::Status SetResultsAside(const fs::path& folder) {
  for (const std::string_view name : kResultFiles) {
    if (std::rename((folder / name).c_str(), SetAsideName(folder, name).c_str()) != 0 &&
        errno != ENOENT)
      return CannotWrite(folder / name);
  }
  return absl::OkStatus();
}

}  // namespace

RunFolder::RunFolder(const RunPlace& place, const PlannedRun& run, const BlobStore& blobs)
    : place_(place), run_(run), blobs_(blobs), checkpoints_(place.folder / kCheckpointFolder) {}

RunFolder::~RunFolder() = default;

absl::StatusOr<std::vector<std::string>> RunFolder::Open() {
  const fs::path& folder = place_.folder;
  std::vector<std::string> news;
  if (folder.empty()) return news;
  RETURN_IF_ERROR(Prefixed("--out", MakeFolder(folder)));
  ASSIGN_OR_RETURN(lock_, Prefixed("--out", FolderLock::Take(folder, "another run")));
  description_ = DescribeRun(run_);
  if (!place_.resume) {
    RETURN_IF_ERROR(CheckFree(folder));
    return news;
  }
  ASSIGN_OR_RETURN(news, checkpoints_.Load());
  if (checkpoints_.empty()) {
    // A run writes a checkpoint before any of these.
    for (const std::string_view name : {kExperimentFile, kMetricsFile, kModelFile, kSummaryFile}) {
      if (fs::exists(folder / name))
        return BadInput("--resume: ", folder.string(), " has ", name,
                        " but no checkpoint to go on from");
    }
    return news;
  }
  RETURN_IF_ERROR(Prefixed(absl::StrCat("--resume: ", folder.string()),
                           CheckResumable(checkpoints_.latest(), description_)));
  news.push_back(absl::StrCat("resuming after round ", checkpoints_.latest().round()));
  return news;
}

absl::Status RunFolder::Begin(const pb::RunEvent::Started& started) {
  if (metrics_ == nullptr) RETURN_IF_ERROR(StartFiles());
  report_->Start(started);
  return absl::OkStatus();
}

absl::Status RunFolder::StartFiles() {
  const fs::path& folder = place_.folder;
  for (const fs::path& part : {folder, folder / kCheckpointFolder})
    PendingFile::RemoveLeftovers(part);
  if (checkpoints_.empty()) RETURN_IF_ERROR(checkpoints_.Commit(description_));
  report_ = std::make_unique<LiveReport>(folder, run_, blobs_);
  ASSIGN_OR_RETURN(MetricsFile metrics,
                   MetricsFile::Open(folder / kMetricsFile, checkpoints_.latest().round(),
                                     [this](const Json& row) { report_->AddRow(row); }));
  RETURN_IF_ERROR(
      WriteFileAtomically(folder / kExperimentFile, ToYaml(run_.submission.experiment())));
  const pb::Checkpoint& latest = checkpoints_.latest();
  if (latest.round() < run_.submission.experiment().rounds() &&
      latest.standing().stop_reason().empty())
    RETURN_IF_ERROR(SetResultsAside(folder));
  metrics_ = std::make_unique<MetricsFile>(std::move(metrics));
  return absl::OkStatus();
}

absl::Status RunFolder::Commit(pb::Checkpoint progress) {
  // A checkpoint must not outlast the rows of its rounds.
  RETURN_IF_ERROR(SyncToDisk(place_.folder / kMetricsFile));
  RETURN_IF_ERROR(SyncToDisk(place_.folder));
  *progress.mutable_experiment() = description_.experiment();
  *progress.mutable_inputs() = description_.inputs();
  return checkpoints_.Commit(progress);
}

int64_t RunFolder::rounds_written() const {
  return metrics_ == nullptr ? checkpoints_.latest().round() : metrics_->last_round();
}

absl::Status RunFolder::AddRound(const pb::RoundMetrics& round) { return metrics_->Add(round); }

void RunFolder::AddActivity(int64_t round, absl::Span<const pb::Report> reports) {
  report_->AddActivity(round, reports);
}

void RunFolder::Abandon(std::string_view state) {
  if (metrics_ != nullptr) report_->End(state).IgnoreError();
}

absl::Status RunFolder::WriteModel(std::string_view weights, std::string_view file_name) const {
  MappedFile frozen;
  if (!run_.model.frozen().empty()) {
    ASSIGN_OR_RETURN(frozen, blobs_.Map(run_.submission.frozen_weights()));
  }
  ASSIGN_OR_RETURN(const TensorFile tensors, StateDict(run_.model, weights, frozen.bytes()));
  const SafetensorsLayout layout = LayOut(tensors);
  ASSIGN_OR_RETURN(const auto file, PendingFile::Create(place_.folder));
  RETURN_IF_ERROR(file->Append(layout.header));
  for (const std::string& name : layout.names)
    RETURN_IF_ERROR(file->Append(tensors.tensors.at(name).bytes));
  return file->Commit(place_.folder / file_name);
}

absl::Status RunFolder::WriteBest(std::string_view weights) const {
  if (!weights.empty()) return WriteModel(weights, kBestFile);
  std::error_code ignored;
  if (run_.submission.experiment().has_stop()) fs::remove(place_.folder / kBestFile, ignored);
  return absl::OkStatus();
}

absl::Status RunFolder::WriteClientScores(std::string_view lines) const {
  return WriteFileAtomically(place_.folder / kClientScoresFile, lines);
}

absl::Status RunFolder::WriteModels(const pb::Results& results) const {
  ASSIGN_OR_RETURN(const MappedFile weights, blobs_.Map(results.weights()));
  RETURN_IF_ERROR(WriteModel(weights.bytes(), kModelFile));
  if (results.nodes().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const MappedFile file, blobs_.Map(results.nodes()));
  return WriteFileAtomically(
      place_.folder / (run_.submission.experiment().has_gossip() ? kNodesFile : kClientsFile),
      file.bytes());
}

absl::Status RunFolder::Finish(const pb::RunEvent::Started& started, const pb::Results& results,
                               absl::Span<const pb::WorkerTotals> totals,
                               const pb::Standing& standing) {
  RETURN_IF_ERROR(WriteModels(results));
  const Json summary = RunSummary(run_, started, results, totals, standing, *metrics_);
  report_failure_ = report_->End("done");
  RETURN_IF_ERROR(WriteFileAtomically(place_.folder / kSummaryFile, summary.dump(2) + "\n"));
  std::error_code ignored;
  for (const std::string_view name : kResultFiles)
    fs::remove(SetAsideName(place_.folder, name), ignored);
  return SyncToDisk(place_.folder);
}

absl::StatusOr<std::vector<std::pair<std::string, MappedFile>>> MapRunFiles(const fs::path& folder,
                                                                            std::string_view only) {
  std::vector<std::pair<std::string, MappedFile>> files;
  const auto add = [&](const fs::path& path) -> absl::Status {
    if (!fs::exists(path)) return absl::OkStatus();
    const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
    if (file.ok()) files.emplace_back(path.lexically_relative(folder), *file);
    // It may just have been pruned.
    return fs::exists(path) ? file.status() : absl::OkStatus();
  };
  if (!only.empty()) {
    if (only != kMetricsFile && only != kReportFile)
      return BadInput("expected ", kMetricsFile, " or ", kReportFile,
                      " as the one file to fetch, found another name");
    RETURN_IF_ERROR(add(folder / only));
    return files;
  }
  // Each is mapped before those that it relies on, which were written before it.
  for (const std::string_view name : kResultFiles) RETURN_IF_ERROR(add(folder / name));
  for (const fs::path& manifest : Checkpoints::Manifests(folder / kCheckpointFolder))
    RETURN_IF_ERROR(add(manifest));
  std::error_code ignored;
  for (const auto& entry :
       fs::directory_iterator(BlobStore::FolderIn(folder / kCheckpointFolder), ignored)) {
    if (!entry.path().filename().string().starts_with('.')) RETURN_IF_ERROR(add(entry.path()));
  }
  for (const std::string_view name : {kBestFile, kClientScoresFile, kReportFile, kBoardFile,
                                      kTimelineFile, kSetupFile, kMetricsFile, kExperimentFile})
    RETURN_IF_ERROR(add(folder / name));
  std::ranges::reverse(files);
  return files;
}

}  // namespace fedflock
