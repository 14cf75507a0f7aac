#pragma once

#include <memory>

#include "proto/messages.pb.h"
#include "worker/device/device.h"
#include "worker/engine/engine.h"
#include "worker/thread_pool.h"

namespace fedflock {

struct PlannedEngine {
  std::unique_ptr<Engine> engine;
  pb::EngineInfo info;
  // What the plan expects a worker with one client in flight to need.
  int64_t least_bytes = 0;
};

// Chooses the engine for `options` and `device`, and plans its memory as one of `sharers` workers
// on that device. `device` and `pool` must outlive it.
absl::StatusOr<PlannedEngine> MakeEngine(const Job& job, const pb::RunOptions& options, int sharers,
                                         Device& device, ThreadPool& pool);

}  // namespace fedflock
