#include <iostream>

#include "common/exit.h"
#include "common/sha256.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/follow.h"
#include "coordinator/cli/progress.h"
#include "coordinator/cli/sweep_tables.h"
#include "coordinator/report/page.h"
#include "coordinator/runs/checkpoints.h"
#include "coordinator/runs/metrics_file.h"
#include "coordinator/runs/resume.h"

namespace fedflock {
namespace {

// A report takes 2 MB, which the runs of a larger sweep are spared. The sweep's own has them all.
constexpr size_t kMaxRunsWithReports = 200;

struct Task {
  // Relative to the sweep's folder.
  fs::path folder;
  pb::Submission submission;
  // Once it is in a queue.
  int64_t run = 0;
};

// It fails where the folder holds some other run, whose results must not pass for this one's.
absl::StatusOr<bool> IsFinished(const PlannedRun& run, const fs::path& folder) {
  Checkpoints saved(folder / kCheckpointFolder);
  RETURN_IF_ERROR(saved.Load().status());
  const absl::StatusOr<Json> last = FinalRowIn(folder);
  if (saved.empty()) {
    if (!last.ok()) return false;
    return BadInput(folder.string(), " has results but no checkpoint that says what they are of");
  }
  RETURN_IF_ERROR(Prefixed(folder.string(), CheckResumable(saved.latest(), DescribeRun(run))));
  const bool stopped = !saved.latest().standing().stop_reason().empty();
  return last.ok() && ScoresOf(*last).round() ==
                          (stopped ? saved.latest().round() : run.submission.experiment().rounds());
}

// Reads the data of every run, so that bad input shows before any training.
absl::StatusOr<std::vector<Task>> UnfinishedTasks(const Sweep& sweep, const Flags& flags,
                                                  const fs::path& out, const BlobStore& blobs) {
  std::vector<Task> tasks;
  for (const Sweep::Point& point : sweep.points) {
    for (const Sweep::Run& run : point.runs) {
      ASSIGN_OR_RETURN(PlannedRun planned, Prefixed(absl::StrCat(flags.experiment.file.string(),
                                                                 ", run ", run.folder.string()),
                                                    PrepareRun(run.experiment, flags.run, blobs)));
      ASSIGN_OR_RETURN(const bool finished, IsFinished(planned, out / run.folder));
      if (!finished) tasks.push_back({run.folder, std::move(planned.submission)});
    }
  }
  return tasks;
}

class Sweeper {
 public:
  // With no `cluster`, the runs go to the client's service.
  Sweeper(const ServiceClient& client, LocalCluster* cluster, fs::path out)
      : client_(client), cluster_(cluster), out_(std::move(out)) {}

  // Returns the failures, by folder.
  absl::StatusOr<std::map<fs::path, absl::Status>> Run(std::vector<Task> tasks) {
    ASSIGN_OR_RETURN(const pb::ServiceStatus service, client_.Status(0));
    std::map<std::string, int64_t> earlier;
    for (const pb::RunStatus& run : service.runs()) {
      if (OutcomeOf(run).ok()) earlier[run.name()] = run.run();
    }
    const int share = std::max(service.workers_size() / static_cast<int>(tasks.size()), 1);
    for (Task& task : tasks) {
      // The name finds the run again, if this sweep is stopped while a service has it.
      const std::string hash = Sha256Hex(task.submission.SerializeAsString());
      task.submission.set_name(absl::StrCat(task.folder.string(), "@", hash.substr(0, 16)));
      pb::RunOptions& options = *task.submission.mutable_options();
      if (options.max_workers() == 0) options.set_max_workers(share);
      if (tasks.size() > kMaxRunsWithReports) options.set_no_report(true);
      task.run = earlier[task.submission.name()];
      if (task.run == 0) RETURN_IF_ERROR(Enqueue(task));
    }
    std::map<fs::path, absl::Status> failures;
    for (size_t i = 0; i < tasks.size(); ++i) {
      ASSIGN_OR_RETURN(const pb::RunStatus ended, Complete(tasks[i]));
      const absl::Status outcome =
          cluster_ == nullptr ? OutcomeOf(ended) : cluster_->Explain(OutcomeOf(ended));
      std::string result = absl::StrCat("failed: ", OneLine(outcome.message()));
      if (outcome.ok()) {
        ASSIGN_OR_RETURN(const Json last, FinalRowIn(out_ / tasks[i].folder));
        result = DescribeScore(ScoresOf(last));
      } else {
        failures[tasks[i].folder] = outcome;
      }
      std::cerr << absl::StrCat("run ", i + 1, "/", tasks.size(), ", ", tasks[i].folder.string(),
                                ": ", result, "\n");
    }
    return failures;
  }

 private:
  absl::Status Enqueue(Task& task) const {
    ASSIGN_OR_RETURN(const pb::RunStatus added,
                     cluster_ == nullptr
                         ? client_.Submit(task.submission)
                         : cluster_->server().queue().Add(
                               task.submission, RunPlace{out_ / task.folder, /*resume=*/true}));
    task.run = added.run();
    return absl::OkStatus();
  }

  // Waits for the run's end, and has its results in its folder if it is done.
  absl::StatusOr<pb::RunStatus> Complete(Task& task) const {
    for (int tries = 0; tries < 2; ++tries) {
      if (tries > 0) RETURN_IF_ERROR(Enqueue(task));
      ASSIGN_OR_RETURN(pb::RunStatus ended, AwaitEnd(task));
      if (cluster_ != nullptr || !OutcomeOf(ended).ok()) return ended;
      // The folder of a run from an earlier sweep may have been removed.
      ASSIGN_OR_RETURN(const std::vector<std::string> names,
                       client_.Fetch(task.run, out_ / task.folder));
      if (std::ranges::contains(names, kSummaryFile)) return ended;
    }
    return absl::NotFoundError(absl::StrCat("the coordinator has no results of run ", task.run));
  }

  absl::StatusOr<pb::RunStatus> AwaitEnd(const Task& task) const {
    return client_.Watch(task.run, [&](const pb::RunEvent& event) {
      if (event.has_news() && event.news() != kWaitingForTurn)
        std::cerr << absl::StrCat(task.folder.string(), ": ", event.news(), "\n");
      return absl::OkStatus();
    });
  }

  const ServiceClient& client_;
  LocalCluster* cluster_;
  const fs::path out_;
};

absl::StatusOr<std::map<fs::path, absl::Status>> RunTasks(std::vector<Task> tasks,
                                                          const Flags& flags, const fs::path& out,
                                                          const BlobStore& blobs) {
  if (tasks.empty()) return std::map<fs::path, absl::Status>();
  std::unique_ptr<LocalCluster> cluster;
  Credentials credentials;
  if (flags.credentials.empty()) {
    ClusterOptions options = flags.cluster;
    options.runs = std::ssize(tasks);
    ASSIGN_OR_RETURN(cluster, LocalCluster::Start(options, blobs));
    RETURN_IF_ERROR(cluster->WaitForWorkers());
    credentials = cluster->server().credentials();
    std::cerr << absl::StrCat("metrics at ", cluster->server().metrics_url(), "\n");
  } else {
    ASSIGN_OR_RETURN(credentials, ReadCredentials(flags.credentials, flags.coordinator));
  }
  ASSIGN_OR_RETURN(const ServiceClient client, ServiceClient::Connect(credentials, blobs));
  return Sweeper(client, cluster.get(), out).Run(std::move(tasks));
}

// Of the runs that have rows.
absl::Status WriteSweepReport(const Sweep& sweep, const fs::path& out) {
  std::vector<fs::path> folders;
  for (const Sweep::Point& point : sweep.points) {
    for (const Sweep::Run& run : point.runs) {
      if (fs::exists(out / run.folder / kMetricsFile)) folders.push_back(out / run.folder);
    }
  }
  if (folders.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<ReportedRun> runs, ReadRuns(folders));
  RETURN_IF_ERROR(WriteReport(runs, out / kReportFile));
  std::cout << "The report is " << (out / kReportFile).string() << "\n" << std::flush;
  return absl::OkStatus();
}

}  // namespace

absl::Status SweepCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(const Sweep sweep, LoadSweep(flags.experiment));
  ASSIGN_OR_RETURN(const BlobStore blobs, BlobStore::OpenCache());
  // Always the same folder, so that the same command goes on where it stopped.
  const fs::path out = flags.out.empty() ? "runs" / flags.experiment.file.stem() : flags.out;
  ASSIGN_OR_RETURN(std::vector<Task> tasks, UnfinishedTasks(sweep, flags, out, blobs));
  RETURN_IF_ERROR(Prefixed("--out", MakeFolder(out)));
  ASSIGN_OR_RETURN(const FolderLock lock,
                   Prefixed("--out", FolderLock::Take(out, "another sweep")));
  const size_t all = sweep.points.size() * sweep.points[0].runs.size();
  std::cerr << absl::StrCat(all, all == 1 ? " run, " : " runs, ", all - tasks.size(),
                            " finished before\n");
  ASSIGN_OR_RETURN(const auto failures, RunTasks(std::move(tasks), flags, out, blobs));
  RETURN_IF_ERROR(WriteSweepTables(sweep, failures, out));
  std::cout << all - failures.size() << " of " << all << " runs finished\nResults are in "
            << (out / "results.csv").string() << "\n"
            << std::flush;
  if (!flags.run.no_report()) RETURN_IF_ERROR(WriteSweepReport(sweep, out));
  // That a setting diverges is one of a sweep's findings.
  for (const auto& [folder, failure] : failures) {
    if (!absl::IsAborted(failure))
      return absl::UnknownError(absl::StrCat(folder.string(), " failed: ", failure.message()));
  }
  return absl::OkStatus();
}

}  // namespace fedflock
