#pragma once

#include <functional>

#include "common/data/blob_store.h"
#include "common/files.h"
#include "coordinator/runs/run_handle.h"
#include "coordinator/worker_pool.h"

namespace fedflock {

// What all runs of a coordinator share.
struct RunHost {
  const BlobStore& blobs;
  WorkerPool& pool;
  CoordinatorMetrics& metrics;
};

// Takes a run to its end on the calling thread, with whatever workers there are as they come and
// go. It is Cancelled if the handle is cancelled or suspended. `on_workers` is told, at each
// change, whether the run has all the workers that it wants.
absl::Status SuperviseRun(pb::Submission submission, const RunHost& host, RunHandle& handle,
                          const std::function<void(bool sated)>& on_workers);

}  // namespace fedflock
