#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "worker/device/kernel.h"
#include "worker/engine/fused/fused_graph.h"

namespace fedflock {

// One launch of a step.
struct KernelCall {
  KernelCode code;
  // The blocks of a slot, for a batch of so many rows.
  std::function<int64_t(int rows)> blocks;
  // Null for the first kernel and the loss.
  const FusedLayer* layer = nullptr;
  // The numbers of the values in its `LayerArguments`, or -1.
  int in = -1;
  int addend = -1;
  int out = -1;
  // For each slot. A norm's calls share theirs, and any other lasts only until the next call's end.
  int64_t scratch_floats = 0;
};

// How the examples reach the first kernel.
struct ExampleForm {
  int bytes = 0;
  // Whether they are rows of a table, which have yet to be shifted and scaled.
  bool raw = false;
};

// The calls of one training step, in order.
std::vector<KernelCall> CallsOf(const Job& job, const FusedGraph& graph, ExampleForm examples,
                                Occupancy occupancy);

}  // namespace fedflock
