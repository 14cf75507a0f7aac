#include "coordinator/run_queue.h"

#include "absl/strings/ascii.h"
#include "common/exit.h"
#include "common/rpc/coordinator_client.h"
#include "common/sizes.h"
#include "coordinator/plan.h"

namespace fedflock {
namespace {

constexpr size_t kMaxWaiting = 100'000;
constexpr size_t kMaxNameBytes = 1000;
constexpr size_t kEndedKept = 64;

absl::Status CheckName(std::string_view name) {
  if (name.size() <= kMaxNameBytes && std::ranges::none_of(name, absl::ascii_iscntrl))
    return absl::OkStatus();
  return BadInput("expected a run's name of at most ", kMaxNameBytes,
                  " bytes with no control characters, found another");
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunQueue>> RunQueue::Open(const fs::path& state,
                                                         const RunHost& host) {
  ASSIGN_OR_RETURN(const int64_t limit, CacheLimit());
  ASSIGN_OR_RETURN(RunRecords records, RunRecords::Open(state));
  std::unique_ptr<RunQueue> queue(new RunQueue(state, host, std::move(records)));
  const absl::MutexLock lock(queue->mutex_);
  ASSIGN_OR_RETURN(const std::vector<pb::RunStatus> all, queue->records_.Statuses(0));
  for (const pb::RunStatus& status : all) {
    if (HasEnded(status)) continue;
    ASSIGN_OR_RETURN(const pb::Submission submission, queue->records_.SubmissionOf(status.run()));
    queue->Enqueue(status, submission, queue->PlaceOf(status.run()));
  }
  queue->blob_tender_ = std::jthread([self = queue.get(), limit] { self->TendBlobs(limit); });
  return queue;
}

RunQueue::~RunQueue() { Suspend(); }

RunPlace RunQueue::PlaceOf(int64_t run) const {
  if (state_.empty()) return {};
  return {state_ / "runs" / absl::StrCat(run), /*resume=*/true};
}

absl::StatusOr<pb::RunStatus> RunQueue::Add(const pb::Submission& submission,
                                            std::optional<RunPlace> place) {
  RETURN_IF_ERROR(CheckName(submission.name()));
  if (!place) {
    if (state_.empty())
      return BadInput("expected a coordinator with a state folder, found that of `fedflock run`");
    for (const std::string& hash : BlobsOf(submission))
      RETURN_IF_ERROR(host_.blobs.Map(hash).status());
    RETURN_IF_ERROR(PlanSubmission(submission, host_.blobs).status());
  }
  const absl::MutexLock lock(mutex_);
  if (waiting_.size() >= kMaxWaiting)
    return absl::ResourceExhaustedError(
        absl::StrCat("the queue is full, with ", kMaxWaiting, " runs"));
  ASSIGN_OR_RETURN(pb::RunStatus status, records_.Add(submission));

  Enqueue(status, submission, std::move(place).value_or(PlaceOf(status.run())));
  return status;
}

void RunQueue::Enqueue(const pb::RunStatus& status, const pb::Submission& submission,
                       RunPlace place) {
  const pb::RunOptions& options = submission.options();
  if (options.dry_run() || options.driven()) place = RunPlace();
  const auto handle = std::make_shared<RunHandle>(status, std::move(place), options.driven());
  runs_[status.run()] = {handle, BlobsOf(submission)};
  waiting_.push_back(status.run());
  CountRuns();
  StartNext();
  if (!waiting_.empty()) handle->Wait(kWaitingForTurn);
}

void RunQueue::StartNext() {
  if (suspended_ || !hungry_.empty() || waiting_.empty()) return;
  // A thread takes no lock after its run has ended. The one that is ending now is joined next time.
  std::erase_if(threads_, [this](const auto& entry) ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !runs_.contains(entry.first) && entry.second.get_id() != std::this_thread::get_id();
  });
  const int64_t run = waiting_.front();
  waiting_.pop_front();
  hungry_.insert(run);
  host_.metrics.BeginRun(runs_[run].handle->status());
  CountRuns();
  threads_[run] = std::jthread([this, handle = runs_[run].handle] { Execute(*handle); });
}

void RunQueue::Execute(RunHandle& handle) {
  const int64_t run = handle.id();
  const auto on_workers = [&](bool sated) {
    const absl::MutexLock lock(mutex_);
    if (!sated) return void(hungry_.insert(run));
    hungry_.erase(run);
    StartNext();
  };
  const absl::Status outcome = CatchExceptions([&]() -> absl::Status {
    absl::ReleasableMutexLock lock(mutex_);
    ASSIGN_OR_RETURN(pb::Submission submission, records_.SubmissionOf(run));
    lock.Release();
    return SuperviseRun(std::move(submission), host_, handle, on_workers);
  });
  const absl::MutexLock lock(mutex_);
  // A suspended run stays in the records as it was, and goes on at the next start.
  if (absl::IsCancelled(outcome) && !handle.cancelled() && suspended_) {
    absl::StrAppend(&stop_news_,
                    runs_.size() == 1 && state_.empty() ? "" : absl::StrCat("run ", run, ": "),
                    outcome.message(), "\n");
    return;
  }
  hungry_.erase(run);
  End(run, outcome);
  StartNext();
}

void RunQueue::End(int64_t run, const absl::Status& outcome) {
  const std::shared_ptr<RunHandle> handle = runs_.extract(run).mapped().handle;
  const pb::RunStatus status = Ended(handle->status(), outcome);
  if (const absl::Status stored = records_.Update(status); !stored.ok())
    handle->Tell(
        absl::StrCat("warning: ", stored.message(), "; a restart will take this run up again"));
  host_.metrics.EndRun(status);
  CountRuns();
  handle->End(status);
  ended_.push_back(handle);
  if (ended_.size() > kEndedKept) ended_.pop_front();
}

absl::StatusOr<std::vector<pb::RunStatus>> RunQueue::Statuses(int64_t run) {
  const absl::MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(std::vector<pb::RunStatus> all, records_.Statuses(run));
  if (run != 0 && all.empty())
    return BadInput("there is no run ", run, "; `fedflock status` lists them");
  for (pb::RunStatus& status : all) {
    if (const auto live = runs_.find(status.run()); live != runs_.end())
      status = live->second.handle->status();
    const auto late = std::ranges::find(ended_, status.run(), &RunHandle::id);
    if (late != ended_.end()) status = (*late)->status();
  }
  return all;
}

absl::StatusOr<std::shared_ptr<RunHandle>> RunQueue::Find(int64_t run) {
  {
    const absl::MutexLock lock(mutex_);
    if (const auto live = runs_.find(run); live != runs_.end()) return live->second.handle;
    if (const auto late = std::ranges::find(ended_, run, &RunHandle::id); late != ended_.end())
      return *late;
  }
  if (run == 0) return BadInput("there is no run 0");
  ASSIGN_OR_RETURN(const std::vector<pb::RunStatus> found, Statuses(run));
  auto handle = std::make_shared<RunHandle>(found[0], PlaceOf(run));
  handle->End(found[0]);
  return handle;
}

absl::Status RunQueue::Cancel(int64_t run) {
  ASSIGN_OR_RETURN(const std::shared_ptr<RunHandle> handle, Find(run));
  handle->Cancel();
  const absl::MutexLock lock(mutex_);
  if (std::erase(waiting_, run) > 0) End(run, absl::CancelledError("the run was cancelled"));
  return absl::OkStatus();
}

void RunQueue::CancelAll() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [id, run] : runs_) run.handle->Cancel();
}

std::string RunQueue::Suspend() {
  absl::ReleasableMutexLock lock(mutex_);
  suspended_ = true;
  for (const auto& [id, run] : runs_) run.handle->Suspend();
  // They are joined after the lock is released.
  std::map<int64_t, std::jthread> threads = std::exchange(threads_, {});
  lock.Release();
  threads.clear();
  const absl::MutexLock again(mutex_);
  return stop_news_;
}

void RunQueue::TendBlobs(int64_t limit) {
  while (true) {
    std::set<std::string> needed;
    {
      const absl::MutexLock lock(mutex_);
      if (mutex_.AwaitWithTimeout(absl::Condition(&suspended_), absl::Minutes(1))) return;
      for (const auto& [id, run] : runs_) needed.insert(run.blobs.begin(), run.blobs.end());
    }
    // Opening a blob marks it as in use, for other processes too.
    for (const std::string& hash : needed) host_.blobs.Map(hash).IgnoreError();
    host_.blobs.Trim(limit);
  }
}

}  // namespace fedflock
