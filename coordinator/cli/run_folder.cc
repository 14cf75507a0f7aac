#include "coordinator/cli/run_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <system_error>

#include "absl/time/clock.h"
#include "common/activity.h"
#include "common/build_info.h"
#include "common/experiment/schema.h"
#include "common/model/graph.h"
#include "common/sha256.h"

namespace fedflock {
namespace {

// It writes NaN and infinity as null.
using Json = nlohmann::ordered_json;

constexpr std::string_view kExperiment = "experiment.yaml";
constexpr std::string_view kMetrics = "metrics.jsonl";
constexpr std::string_view kModel = "model.safetensors";
constexpr std::string_view kNodes = "nodes.safetensors";
constexpr std::string_view kSummary = "summary.json";

Json RowOf(const pb::RoundMetrics& round) {
  Json row{{"round", round.round()},           {"seconds", round.seconds()},
           {"clients", round.clients()},       {"examples", round.examples()},
           {"train_loss", round.train_loss()}, {"bytes_sent", round.bytes_sent()}};
  if (round.has_traffic()) {
    row["bytes_lost"] = round.traffic().bytes_lost();
    row["messages_sent"] = round.traffic().messages_sent();
    row["messages_lost"] = round.traffic().messages_lost();
  }
  for (const int64_t client : round.diverged_clients()) row["diverged_clients"].push_back(client);
  if (round.skipped_steps() > 0) row["skipped_steps"] = round.skipped_steps();
  for (const pb::RoundMetrics::Figure& figure : round.figures())
    row[figure.name()] = figure.value();
  return row;
}

Json WorkerSummary(const pb::WorkerInfo& info, const pb::WorkerTotals& totals) {
  Json worker{{"device", info.device()},
              {"device_name", info.device_name()},
              {"threads", info.threads()},
              {"clients", totals.clients()},
              {"clients_in_flight", totals.clients_in_flight()},
              {"busy_seconds", totals.busy_seconds()},
              {"peak_memory_bytes", totals.peak_memory_bytes()}};
  const auto sum_of = [&](Phase phase) {
    pb::WorkerTotals::Sum sum =
        totals.phases().contains(phase) ? totals.phases().at(phase) : pb::WorkerTotals::Sum();
    sum.mutable_counts()->Resize(kTransferBounds.size() + 1, 0);
    return sum;
  };
  for (const Phase phase : kWorkerPhases)
    worker["phase_seconds"][PhaseName(phase)] = sum_of(phase).seconds();
  for (const Phase direction : kTransfers) {
    const pb::WorkerTotals::Sum sum = sum_of(direction);
    worker["transfers"][PhaseName(direction)] = {{"bytes", sum.bytes()},
                                                 {"seconds", sum.seconds()},
                                                 {"bucket_seconds", kTransferBounds},
                                                 {"bucket_counts", sum.counts()}};
  }
  return worker;
}

absl::StatusOr<fs::path> NewFolder(std::string_view name) {
  RETURN_IF_ERROR(MakeFolder("runs"));
  const std::string stem = absl::StrCat(
      "runs/", name, absl::FormatTime("-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()));
  fs::path path = stem;
  std::error_code error;
  for (int copy = 2; !fs::create_directory(path, error); ++copy) {
    if (error) return BadInput("cannot create the folder ", path.string(), ": ", error.message());
    path = absl::StrCat(stem, "-", copy);
  }
  return path;
}

}  // namespace

absl::Status RunFolder::CheckFree(const fs::path& path) {
  for (const std::string_view name : {kMetrics, kExperiment, kModel, kNodes, kSummary}) {
    std::error_code ignored;
    if (!fs::exists(path / name, ignored)) continue;
    return BadInput("--out: ", path.string(), " already holds a run: it has ", name,
                    ". Choose another folder, or delete that one");
  }
  return absl::OkStatus();
}

absl::StatusOr<RunFolder> RunFolder::Create(const fs::path& path, std::string_view name,
                                            const PreparedRun& run,
                                            const pb::RunEvent::Started& started) {
  RunFolder folder(path, run, started);
  if (path.empty()) {
    ASSIGN_OR_RETURN(folder.path_, NewFolder(name));
  }
  RETURN_IF_ERROR(Prefixed("--out", MakeFolder(folder.path_)));
  RETURN_IF_ERROR(CheckFree(folder.path_));
  // Of two runs that start together, only one can create it.
  const fs::path metrics = folder.path_ / kMetrics;
  const int claim = open(metrics.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (claim < 0) {
    return BadInput("--out: cannot create ", metrics.string(), ": ",
                    std::generic_category().message(errno));
  }
  close(claim);
  folder.metrics_.open(metrics);
  RETURN_IF_ERROR(
      WriteFileAtomically(folder.path_ / kExperiment, ToYaml(run.submission.experiment())));
  return folder;
}

absl::Status RunFolder::AddRound(const pb::RoundMetrics& round) {
  last_round_ = round;
  totals_.clients += round.clients();
  totals_.examples += round.examples();
  totals_.bytes_sent += round.bytes_sent();
  totals_.seconds += round.seconds();
  totals_.messages_sent += round.traffic().messages_sent();
  totals_.messages_lost += round.traffic().messages_lost();
  totals_.bytes_lost += round.traffic().bytes_lost();
  metrics_ << RowOf(round).dump() + "\n" << std::flush;
  if (metrics_) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", (path_ / kMetrics).string()));
}

absl::Status RunFolder::Finish(const pb::RunEvent::Finished& finished, const BlobStore& blobs) {
  const pb::Results& results = finished.results();
  for (const auto& [name, hash] :
       {std::pair(kModel, results.weights()), std::pair(kNodes, results.nodes())}) {
    if (hash.empty()) continue;
    ASSIGN_OR_RETURN(const MappedFile file, blobs.Map(hash));
    RETURN_IF_ERROR(WriteFileAtomically(path_ / name, file.bytes()));
  }
  Json devices;
  Json workers;
  for (int rank = 0; rank < started_.workers_size(); ++rank) {
    devices.push_back(started_.workers(rank).device());
    workers.push_back(WorkerSummary(started_.workers(rank), finished.workers(rank)));
  }
  const pb::StoreRef& data = run_->submission.store();
  Json summary{
      {"version", Version()},
      {"data_hash", Sha256Hex(absl::StrCat(data.train(), ",", data.test(), ",", data.index()))},
      {"model_hash", results.weights()},
      {"devices", devices},
      {"engine", started_.engine().name()},
      {"precision", pb::Experiment::Precision_Name(run_->submission.experiment().precision())},
      {"parameters", ParameterCount(run_->model)},
      {"clients", run_->store.clients()},
      {"train_examples", run_->store.train_rows().size()},
      {"test_examples", run_->store.test_rows().size()},
      {"workers", workers},
      {"totals",
       {{"rounds", last_round_.round()},
        {"clients", totals_.clients},
        {"examples", totals_.examples},
        {"bytes_sent", totals_.bytes_sent},
        {"seconds", totals_.seconds}}},
      {"final", RowOf(last_round_)}};
  if (run_->submission.experiment().has_gossip()) {
    summary["totals"].update({{"bytes_lost", totals_.bytes_lost},
                              {"messages_sent", totals_.messages_sent},
                              {"messages_lost", totals_.messages_lost}});
    summary["graph"] = {{"edges", started_.engine().graph_edges()},
                        {"parts", started_.engine().graph_parts()}};
  }
  return WriteFileAtomically(path_ / kSummary, summary.dump(2) + "\n");
}

}  // namespace fedflock
