#pragma once

#include <string>
#include <variant>
#include <vector>

#include "common/status.h"
#include "proto/graph.pb.h"
#include "worker/engine/job.h"
#include "worker/engine/native/dropout.h"
#include "worker/engine/native/norm.h"
#include "worker/engine/native/pointwise.h"
#include "worker/engine/native/pool.h"
#include "worker/engine/native/product.h"
#include "worker/flat/layout.h"

namespace fedflock {

// Without `max_rows`. Empty for a stage that only sums its input and its addend, or only has the
// ReLU.
using LayerSpec =
    std::variant<std::monostate, ProductSpec, PoolSpec, NormSpec, Activation, DropoutSpec>;

// One layer of a plan, and the ReLU after it. Values are numbered: the plan's input is 0, and the
// stages' outputs follow.
struct Stage {
  LayerSpec spec;
  Geometry out;
  // Its number in the graph, and the node itself.
  int number = 0;
  const pb::Node* node = nullptr;
  int input = 0;
  // -1 for none.
  int addend = -1;
  bool relu = false;
  // Whether the layer or the sum applies that ReLU itself.
  bool fuses_relu = false;
};

// A graph as the native engine's layers, for a CPU or a GPU. It points into the graph. The last
// stage gives the output, to which all the others lead, and no two stages share a tensor of the
// state.
struct Plan {
  Geometry input;
  bool relu_on_input = false;
  std::vector<Stage> stages;
  // Integer buffers, and what a step adds to each.
  std::vector<std::pair<std::string, int64_t>> counters;
  Arrangements arrangements;
};

struct Plans {
  Plan train;
  Plan eval;
};

struct PlanOptions {
  // A pixel's channels are rounded up to a multiple of this.
  int64_t lanes = 1;
  // Whether a CPU multiplies in bf16, which decides how it arranges some weights.
  bool bf16 = false;
};

// Unimplemented, with a message that names the cause, for a model that they would not run exactly.
absl::StatusOr<Plans> MakePlans(const pb::ModelGraph& model, PlanOptions options);
// The same for the loss: every row must count in it, and every label must be a class.
absl::Status CheckLoss(const Job& job);

}  // namespace fedflock
