#pragma once

#include <functional>

#include "common/rpc/credentials.h"
#include "common/status.h"
#include "worker/device/device.h"
#include "worker/metrics.h"
#include "worker/thread_pool.h"

namespace fedflock {

// Attaches to a coordinator and does its work, and attaches again whenever the connection ends. It
// asks for the `credentials` each time, since a coordinator that restarts may have another address.
// It returns if the coordinator is not there at first, or refuses it.
absl::Status ServeCoordinator(const std::function<absl::StatusOr<Credentials>()>& credentials,
                              Device& device, ThreadPool& pool, WorkerMetrics& metrics, bool quiet);

}  // namespace fedflock
