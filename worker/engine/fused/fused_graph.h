#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/status.h"
#include "worker/engine/fused/tiling.h"
#include "worker/engine/job.h"
#include "worker/engine/native/plan.h"
#include "worker/kernels/shapes.h"

namespace fedflock {

struct FusedValue {
  kernels::ValueShape shape;
  // The number of its dropout's node in the graph, or -1.
  int dropout_node = -1;
  // Whether it depends on a parameter, and so has a gradient.
  bool learns = false;
  bool is_maximum = false;
};

// As a `Stage`, with numbers of `FusedValue`s.
struct FusedLayer {
  LayerSpec spec;
  const pb::Node* node = nullptr;
  int input = 0;
  int addend = -1;
  int output = 0;
};

// A training graph as a GPU's kernels run it: ReLUs, dropouts and 2x2 max-pools are part of the
// layer before them. The first value is the input, and the last is the output. It points into the
// graph.
struct FusedGraph {
  int precision = kernels::kFp32;
  std::vector<FusedValue> values;
  std::vector<FusedLayer> layers;
  std::vector<std::pair<std::string, int64_t>> counters;
  Arrangements arrangements;
  // Tests replace it, to reach every kind of tiling with small layers.
  TilingRule tiling = ChooseTiling;
};

// Unimplemented, with a message that names the cause, for a job that the kernels would not run
// exactly.
absl::StatusOr<FusedGraph> Fuse(const Job& job);

inline kernels::Pair PairOf(Extent extent) {
  return {static_cast<int>(extent.height), static_cast<int>(extent.width)};
}

}  // namespace fedflock
