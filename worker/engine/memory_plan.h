#pragma once

#include <cstdint>

#include "common/status.h"
#include "worker/engine/job.h"

namespace fedflock {

// Estimates, in bytes.
struct MemoryNeeds {
  // The global model, the sum and the server's state.
  int64_t shared = 0;
  int64_t per_client = 0;
  // To hold all of the data on the device; 0 for an engine that reads it in place.
  int64_t data = 0;

  // For one client a thread, whose passes hold these many rows.
  static MemoryNeeds OfThreads(const Job& job, int64_t pass_rows, int64_t test_pass_rows);
  // `model` is the bytes of one model, as the engine lays it out.
  static MemoryNeeds OfStack(const Job& job, int64_t model, bool on_gpu);
};

struct MemoryPlan {
  int64_t clients_in_flight = 1;
  // The buffer through which the data passes, or 0 where it all stays on the device.
  int64_t staging_bytes = 0;
  int64_t total_bytes = 0;
};

// The most clients, up to `max_clients`, that fit in `budget` bytes.
absl::StatusOr<MemoryPlan> PlanMemory(const MemoryNeeds& needs, int64_t budget,
                                      int64_t max_clients);

// The message for a single client that does not fit.
std::string OneClientDoesNotFit(int64_t needed, int64_t free);

}  // namespace fedflock
