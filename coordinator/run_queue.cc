#include "coordinator/run_queue.h"

#include "absl/cleanup/cleanup.h"
#include "common/data/store.h"
#include "common/experiment/experiment.h"
#include "coordinator/plan.h"
#include "coordinator/run_driver.h"
#include "coordinator/run_group.h"

namespace fedflock {
namespace {

// Repeats `attempt`, which waits a moment, until it succeeds; the submitter is told `reason` once.
absl::Status WaitUntil(absl::FunctionRef<bool()> attempt, std::string_view reason,
                       const Submitter& submitter) {
  if (attempt()) return absl::OkStatus();
  pb::RunEvent event;
  event.set_waiting(reason);
  submitter.emit(event);
  while (!submitter.cancelled()) {
    if (attempt()) return absl::OkStatus();
  }
  return absl::CancelledError("the run was cancelled");
}

}  // namespace

absl::Status RunQueue::Run(pb::Submission submission, const Submitter& submitter) {
  // Reading it back holds any program's submission to the rules of an experiment file.
  ASSIGN_OR_RETURN(*submission.mutable_experiment(),
                   ParseExperiment(ToYaml(submission.experiment()), "the submitted experiment"));
  ASSIGN_OR_RETURN(const Store store, Store::Open(submission.store(), blobs_));
  ASSIGN_OR_RETURN(const pb::ModelGraph model, PlanRun(*submission.mutable_experiment(), store));

  const int64_t run = Join();
  const absl::Cleanup leave = [&] { Leave(run); };
  RETURN_IF_ERROR(WaitUntil([&] { return WaitForTurn(run, kCancelPoll); },
                            "waiting for earlier runs to end", submitter));
  WorkerGroup workers;
  const auto find_workers = [&] {
    workers = pool_.WaitForGroup(1, kCancelPoll);
    return !workers.empty();
  };
  if (submission.options().impatient() && !find_workers()) {
    return absl::UnavailableError("no worker is attached");
  }
  RETURN_IF_ERROR(WaitUntil(find_workers, "waiting for a worker: none is attached", submitter));

  RunGroup group(run, std::move(workers), pool_, submitter.cancelled);
  return DriveRun({submission, model, store, group}, [&](const pb::RunEvent& event) {
    if (event.has_started()) metrics_.ClearFigures();
    if (event.has_round()) metrics_.RecordRound(event.round());
    submitter.emit(event);
  });
}

int64_t RunQueue::Join() {
  const absl::MutexLock lock(mutex_);
  return queue_.emplace_back(++last_run_);
}

void RunQueue::Leave(int64_t run) {
  const absl::MutexLock lock(mutex_);
  std::erase(queue_, run);
}

bool RunQueue::WaitForTurn(int64_t run, absl::Duration timeout) {
  const auto first = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return queue_.front() == run; };
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&first), timeout);
}

}  // namespace fedflock
