#pragma once

#include "common/rpc/credentials.h"
#include "common/status.h"
#include "worker/device/device.h"
#include "worker/metrics.h"
#include "worker/thread_pool.h"

namespace fedflock {

// Attaches to a coordinator and works for it, run after run, until the connection ends. Call it on
// thread 0 of `pool`.
absl::Status ServeCoordinator(const Credentials& credentials, Device& device, ThreadPool& pool,
                              WorkerMetrics& metrics);

}  // namespace fedflock
