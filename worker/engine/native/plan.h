#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/status.h"
#include "proto/graph.pb.h"
#include "worker/engine/native/layer.h"
#include "worker/flat/layout.h"

namespace fedflock {

// One layer of a plan, and the ReLU after it.
struct Stage {
  std::function<std::unique_ptr<Layer>(int64_t max_rows, bool relu)> make;
  Geometry out;
  // Its number in the graph, and the node itself.
  int number = 0;
  const pb::Node* node = nullptr;
  bool relu = false;
  // Whether the layer applies that ReLU itself.
  bool fuses_relu = false;
};

// A graph as a chain of the native engine's layers. It points into the graph.
struct Plan {
  Geometry input;
  bool relu_on_input = false;
  std::vector<Stage> stages;
  // Integer buffers, and what a step adds to each.
  std::vector<std::pair<std::string, int64_t>> counters;
  Arrangements arrangements;
};

// Unimplemented, with a message that names the layer, for a graph that is no such chain.
absl::StatusOr<Plan> MakePlan(const pb::ModelGraph& model, const pb::Graph& graph, bool bf16);

}  // namespace fedflock
