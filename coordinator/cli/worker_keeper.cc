#include "coordinator/cli/worker_keeper.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "absl/time/clock.h"
#include "common/worker_program.h"
#include "coordinator/cli/worker_process.h"

namespace fedflock {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(50);
constexpr absl::Duration kStartTimeout = absl::Minutes(5);
// A worker that was dropped and can still act is back sooner than this.
constexpr absl::Duration kReturnTimeout = absl::Seconds(2);
// Times in a row that a worker may be killed before it has attached.
constexpr int kMaxFalseStarts = 5;

bool IsStopped(pid_t child) {
  siginfo_t info{};
  return waitid(P_PID, child, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid == child;
}

}  // namespace

WorkerKeeper::WorkerKeeper(const std::vector<std::vector<std::string>>& commands,
                           CoordinatorServer& server)
    : server_(server) {
  for (const std::vector<std::string>& command : commands) children_.push_back({command});
  thread_ = std::jthread([this] { Keep(); });
}

void WorkerKeeper::Stop() {
  if (!thread_.joinable()) return;
  stop_.Notify();
  thread_.join();
}

absl::Status WorkerKeeper::failure() const {
  const absl::MutexLock lock(mutex_);
  return failure_;
}

std::string WorkerKeeper::last_end() const {
  const absl::MutexLock lock(mutex_);
  return last_end_;
}

void WorkerKeeper::Keep() {
  absl::Status status;
  do {
    const std::vector<pb::WorkerInfo> attached = server_.pool().List();
    for (Child& child : children_) {
      if (status.ok())
        status = Tend(child, std::ranges::contains(attached, child.id, &pb::WorkerInfo::pid));
    }
    if (status.ok()) continue;
    {
      const absl::MutexLock lock(mutex_);
      failure_ = status;
    }
    server_.queue().CancelAll();
  } while (!stop_.WaitForNotificationWithTimeout(kPoll));
  std::erase_if(children_, [](const Child& child) { return child.id == 0; });
  // All at once, or the last would report the loss of the first.
  for (const Child& child : children_) kill(child.id, SIGKILL);
  for (const Child& child : children_) waitpid(child.id, nullptr, 0);
}

absl::Status WorkerKeeper::Tend(Child& child, bool attached) {
  const absl::Time now = absl::Now();
  if (attached) child = {std::move(child.command), child.id, true, now};
  if (int status = 0; child.id != 0 && waitpid(child.id, &status, WNOHANG) != 0)
    RETURN_IF_ERROR(Ended(child, status));
  if (child.id == 0) {
    child.has_attached = false;
    child.seen = now;
    ASSIGN_OR_RETURN(child.id, SpawnWorker(child.command, server_.credentials().ToJson()));
  }
  if (now - child.seen < kReturnTimeout) return absl::OkStatus();
  if (child.has_attached || IsStopped(child.id)) {
    kill(child.id, SIGKILL);
  } else if (now - child.seen > kStartTimeout) {
    return absl::DeadlineExceededError(
        absl::StrCat("a worker did not start within ", absl::FormatDuration(kStartTimeout)));
  }
  return absl::OkStatus();
}

absl::Status WorkerKeeper::Ended(Child& child, int wait_status) {
  child.id = 0;
  const absl::MutexLock lock(mutex_);
  last_end_ = DescribeWorkerEnd(wait_status);
  if (child.has_attached || (!WIFEXITED(wait_status) && ++child.false_starts < kMaxFalseStarts))
    return absl::OkStatus();
  return absl::UnavailableError(last_end_);
}

}  // namespace fedflock
