#pragma once

#include <cstdint>
#include <deque>
#include <functional>

#include "absl/synchronization/mutex.h"
#include "common/data/blob_store.h"
#include "common/status.h"
#include "coordinator/metrics.h"
#include "coordinator/worker_pool.h"
#include "proto/messages.pb.h"

namespace fedflock {

// Whoever waits for a run.
struct Submitter {
  std::function<void(const pb::RunEvent&)> emit;
  std::function<bool()> cancelled;
};

// Gives all workers to one run at a time, in the order of arrival. Thread-safe.
class RunQueue {
 public:
  RunQueue(const BlobStore& blobs, WorkerPool& pool, CoordinatorMetrics& metrics)
      : blobs_(blobs), pool_(pool), metrics_(metrics) {}

  // Checks `submission`, waits for its turn and runs it, all on the calling thread.
  absl::Status Run(pb::Submission submission, const Submitter& submitter);

 private:
  int64_t Join();
  void Leave(int64_t run);
  bool WaitForTurn(int64_t run, absl::Duration timeout);

  const BlobStore& blobs_;
  WorkerPool& pool_;
  CoordinatorMetrics& metrics_;
  absl::Mutex mutex_;
  int64_t last_run_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<int64_t> queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
