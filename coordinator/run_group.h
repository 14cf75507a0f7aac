#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "common/status.h"
#include "coordinator/worker_pool.h"

namespace fedflock {

// How often a wait checks whether its run was cancelled.
inline constexpr absl::Duration kCancelPoll = absl::Milliseconds(100);

// The workers of one run, by rank. Destroying it ends the run on all of them.
class RunGroup {
 public:
  RunGroup(int64_t run, WorkerGroup workers, WorkerPool& pool, std::function<bool()> cancelled);
  RunGroup(const RunGroup&) = delete;
  RunGroup& operator=(const RunGroup&) = delete;
  ~RunGroup();

  const WorkerGroup& workers() const { return workers_; }
  size_t size() const { return workers_.size(); }

  void Send(size_t rank, pb::Command command);

  // The next report of `rank`, which must be of the `expected` kind. It fails when any worker
  // fails or is lost, or the run is cancelled.
  absl::StatusOr<pb::Report> Receive(size_t rank, pb::Report::KindCase expected);

 private:
  absl::Status File(WorkerPool::Delivery delivery);

  int64_t run_;
  WorkerGroup workers_;
  WorkerPool& pool_;
  std::function<bool()> cancelled_;
  std::vector<std::deque<pb::Report>> received_;
  absl::Status failure_;
  absl::Time failed_at_ = absl::InfiniteFuture();
};

}  // namespace fedflock
