#pragma once

#include <memory>
#include <string>
#include <vector>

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
  // Whether it trains stacks of tensors, as on a GPU, and not one client a thread.
  bool stacked = false;
  // What the plan leaves the caller of what it wanted.
  int64_t kept_bytes = 0;

  // Repeats `work` with half the clients in flight each time that it runs out of memory, and adds a
  // note on that to `notes`. `work` returns a status, or a status or a value.
  template <std::invocable Work>
  std::invoke_result_t<Work> WithinMemory(Work work, Device& device,
                                          std::vector<std::string>& notes) const {
    std::invoke_result_t<Work> result;
    RETURN_IF_ERROR(Retry(
        [&] {
          result = work();
          if constexpr (std::same_as<decltype(result), absl::Status>) {
            return result;
          } else {
            return result.status();
          }
        },
        device, notes));
    return result;
  }

 private:
  absl::Status Retry(absl::FunctionRef<absl::Status()> work, Device& device,
                     std::vector<std::string>& notes) const;
};

struct MemoryShare {
  // Workers on the device, this one included.
  int workers = 1;
  // What the caller would like to keep on the device beside a stacked engine.
  int64_t wanted_bytes = 0;
};

// Chooses the engine for `options` and `device`, and plans its memory. `device` and `pool` must
// outlive it.
absl::StatusOr<PlannedEngine> MakeEngine(const Job& job, const pb::RunOptions& options,
                                         MemoryShare share, Device& device, ThreadPool& pool);

}  // namespace fedflock
