#include "coordinator/supervisor.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "coordinator/federated/driven_run.h"
#include "coordinator/plan.h"
#include "coordinator/run_driver.h"

namespace fedflock {
namespace {

// Losses with no new round between them: at the place that the run has reached, and anywhere. Work
// that kills does so at that place, while a host that goes down takes its workers one by one.
constexpr int kMaxLossesInPlace = 3;
constexpr int kMaxLosses = 20;

// Workers that are all attached, and cannot reach each other, try again for this long.
constexpr absl::Duration kPeerPatience = absl::Minutes(10);
constexpr absl::Duration kPeerRetry = absl::Seconds(3);

class Supervisor {
 public:
  Supervisor(const PlannedRun& plan, RunFolder& folder, const RunHost& host, RunHandle& handle,
             const std::function<void(bool)>& on_workers)
      : plan_(plan),
        folder_(folder),
        host_(host),
        handle_(handle),
        on_workers_(on_workers),
        limit_(plan.submission.options().max_workers() > 0 ? plan.submission.options().max_workers()
                                                           : SIZE_MAX) {}
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() { host_.pool.TakeBack(workers_); }

  absl::Status Run() {
    while (true) {
      RETURN_IF_ERROR(WaitForWorkers());
      pb::Checkpoint progress = folder_.checkpoints().latest();
      const int64_t written = folder_.rounds_written();
      const absl::StatusOr<bool> over = Attempt(progress);
      if (over.ok() && *over) return absl::OkStatus();
      // A driven run counts the requests that an attempt answered.
      if (folder_.rounds_written() > written || (IsDriven() && progress.round() > 0)) {
        losses_ = losses_in_place_ = 0;
        stuck_since_ = absl::InfiniteFuture();
      }
      if (!over.ok()) RETURN_IF_ERROR(Recover(over.status(), progress.round()));
    }
  }

 private:
  absl::StatusOr<bool> Attempt(pb::Checkpoint& progress) {
    RunGroup group(workers_);
    const RunContext run{plan_.submission, plan_.model, plan_.store, host_.blobs, group, progress};
    const auto regroup = [&] { return CanGrow(); };
    absl::StatusOr<bool> over = IsDriven()
                                    ? AnswerRequests(run, handle_, regroup)
                                    : DriveAttempt(run, folder_, handle_, host_.metrics, regroup);
    host_.metrics.SetRunWorkers(handle_.id(), 0);
    started_ = group.has_started();
    ever_started_ |= started_;
    return over;
  }

  bool IsDriven() const { return handle_.desk() != nullptr; }
  bool CanGrow() const { return host_.pool.HasMoreFor(workers_, limit_); }
  bool Stopping() const { return handle_.cancelled() || handle_.suspended(); }

  absl::Status WaitForWorkers() {
    while (!Stopping()) {
      host_.pool.Refill(workers_, limit_, kStopPoll);
      on_workers_(workers_.size() == limit_);
      if (!workers_.empty()) return absl::OkStatus();
      // A run that waits for another run's workers has no news.
      if (host_.pool.List().empty()) handle_.Wait("waiting for a worker: none is attached");
    }
    return absl::CancelledError(handle_.cancelled() ? "the run was cancelled" : "stopped");
  }

  bool AnyLost() const { return std::ranges::any_of(workers_, &WorkerLink::lost); }

  // Returns what ends the run, if anything does. The attempt had committed `round`.
  absl::Status Recover(const absl::Status& failure, int64_t round) {
    if (!absl::IsUnavailable(failure)) return started_ ? failure : RecoverStart(failure);
    // A frozen worker's peers may give it up a moment before the coordinator does.
    const absl::Time patience = absl::Now() + kPeerRetry;
    while (!AnyLost() && absl::Now() < patience && !handle_.cancelled()) absl::SleepFor(kStopPoll);
    if (!AnyLost()) {
      stuck_since_ = std::min(stuck_since_, absl::Now());
      if (absl::Now() > stuck_since_ + kPeerPatience) return failure;
      handle_.Wait(absl::StrCat(kWaitingForPeers, ": ", failure.message()));
      return absl::OkStatus();
    }
    // The reports of the rounds that were sent ahead may be lost with a worker.
    const bool in_place =
        started_ ? round + kRoundsAhead >= folder_.rounds_written() : !ever_started_;
    losses_in_place_ += in_place ? 1 : 0;
    if (++losses_ == kMaxLosses || losses_in_place_ == kMaxLossesInPlace) {
      return absl::UnavailableError(absl::StrCat(
          "the same work has ended ", losses_ == kMaxLosses ? losses_ : losses_in_place_,
          " workers in a row; the last: ", failure.message()));
    }
    host_.metrics.RecordRecovery();
    handle_.Tell(absl::StrCat(
        "warning: ", failure.message(), "; going on",
        IsDriven() ? ""
                   : absl::StrCat(" from round ", folder_.checkpoints().latest().round() + 1)));
    return absl::OkStatus();
  }

  // For a failure to start in which no worker was lost.
  absl::Status RecoverStart(const absl::Status& failure) {
    Checkpoints& checkpoints = folder_.checkpoints();
    const int64_t round = checkpoints.latest().round();
    if (round > 0 && (absl::IsDataLoss(failure) || absl::IsNotFound(failure))) {
      ASSIGN_OR_RETURN(const std::vector<std::string> warnings, checkpoints.Load());
      for (const std::string& warning : warnings) handle_.Tell(warning);
      return checkpoints.latest().round() < round ? absl::OkStatus() : failure;
    }
    // A run that has fitted on its workers before may not fit on those that are back so far.
    const bool too_large = absl::StrContains(failure.message(), "out of memory");
    if (!too_large || workers_.size() == limit_ || (!ever_started_ && round == 0 && !CanGrow()))
      return failure;
    handle_.Wait(absl::StrCat("waiting for more workers: ", failure.message()));
    while (!CanGrow() && !AnyLost() && !Stopping()) absl::SleepFor(kStopPoll);
    return absl::OkStatus();
  }

  const PlannedRun& plan_;
  RunFolder& folder_;
  const RunHost& host_;
  RunHandle& handle_;
  const std::function<void(bool)>& on_workers_;
  const size_t limit_;
  WorkerGroup workers_;
  // Whether the workers accepted the last attempt, and any.
  bool started_ = false;
  bool ever_started_ = false;
  // Since the run last got further than ever.
  int losses_ = 0;
  int losses_in_place_ = 0;
  absl::Time stuck_since_ = absl::InfiniteFuture();
};

}  // namespace

absl::Status SuperviseRun(pb::Submission submission, const RunHost& host, RunHandle& handle,
                          const std::function<void(bool)>& on_workers) {
  ASSIGN_OR_RETURN(const PlannedRun plan, PlanSubmission(std::move(submission), host.blobs));
  RunFolder folder(handle.place(), plan, host.blobs);
  ASSIGN_OR_RETURN(const std::vector<std::string> news, folder.Open());
  for (const std::string& line : news) handle.Tell(line);
  absl::Status status = Supervisor(plan, folder, host, handle, on_workers).Run();
  if (!folder.report_failure().ok())
    handle.Tell(
        absl::StrCat("warning: the report is incomplete: ", folder.report_failure().message()));
  if (!status.ok()) {
    const char* stopped = handle.cancelled() ? "cancelled" : "stopped";
    folder.Abandon(absl::IsCancelled(status) ? stopped
                                             : absl::StrCat("failed: ", status.message()));
  }
  if (!absl::IsCancelled(status) || handle.cancelled() || folder.checkpoints().empty())
    return status;
  return absl::CancelledError(absl::StrCat("stopped, with a checkpoint after round ",
                                           folder.checkpoints().latest().round()));
}

}  // namespace fedflock
