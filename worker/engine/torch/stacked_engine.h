#pragma once

#include <memory>
#include <optional>

#include "worker/engine/engine.h"
#include "worker/engine/fused/fused_graph.h"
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
// `device` must outlive it. With a `fused` graph, its kernels train in place of LibTorch's.
std::unique_ptr<StackedEngine> MakeStackedEngine(const Job& job, const MemoryPlan& plan,
                                                 Device& device,
                                                 std::optional<FusedGraph> fused = {});

}  // namespace fedflock
