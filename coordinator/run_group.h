#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/status.h"
#include "coordinator/worker_pool.h"

namespace fedflock {

// How often a wait checks whether its run should stop.
inline constexpr absl::Duration kStopPoll = absl::Milliseconds(100);

// The workers of one attempt at a run, by rank. Destroying it ends the attempt on all of them.
class RunGroup {
 public:
  explicit RunGroup(WorkerGroup workers);
  RunGroup(const RunGroup&) = delete;
  RunGroup& operator=(const RunGroup&) = delete;
  ~RunGroup();

  const WorkerGroup& workers() const { return workers_; }
  size_t size() const { return workers_.size(); }
  std::vector<int> threads() const;
  // Whether every rank has answered its first command.
  bool has_started() const { return reports_taken_ >= size(); }

  void Send(size_t rank, pb::Command command);
  void SendToAll(const pb::Command& command);

  // The next report of `rank`. It fails when any worker fails, and is Cancelled once `stop` holds.
  // It is Unavailable where another attempt may succeed: a worker is lost, or cannot reach another.
  absl::StatusOr<pb::Report> Receive(size_t rank, absl::FunctionRef<bool()> stop);

 private:
  void File(WorkerLink::Delivery delivery);

  // Random, so that nothing left from an earlier attempt or coordinator is taken for this one's.
  const int64_t attempt_;
  const WorkerGroup workers_;
  const std::shared_ptr<WorkerLink::Inbox> inbox_;
  std::vector<std::deque<pb::Report>> received_;
  size_t reports_taken_ = 0;
  absl::Status failure_;
  // When the failure is returned.
  absl::Time deadline_ = absl::InfiniteFuture();
};

}  // namespace fedflock
