#pragma once

#include <memory>

#include "worker/engine/engine.h"
#include "worker/engine/memory_plan.h"

namespace fedflock {

class StackedEngine : public Engine {
 public:
  // Divides the clients in flight among this many stacks, each on a queue of its own.
  virtual void SetLanes(int lanes) = 0;
  // The seconds of a short trial on the job's own data, after its warm-up.
  virtual absl::StatusOr<double> TimeTrial() = 0;
};

// An engine that trains its clients in flight as batched computations, on any LibTorch device.
// `device` must outlive it.
std::unique_ptr<StackedEngine> MakeStackedEngine(const Job& job, const MemoryPlan& plan,
                                                 Device& device);

}  // namespace fedflock
