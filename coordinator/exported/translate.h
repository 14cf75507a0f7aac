#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "common/shape.h"
#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

namespace fedflock {

// What the export recorded of a tensor, for its example batch.
struct TensorFacts {
  int64_t torch_type = -1;
  Shape sizes;
  // How many of them depend on the batch's size.
  int batch_dimensions = 0;
  // Whether the first is the batch's size itself, and is the only such.
  bool is_by_row = false;

  Shape RowShape() const { return {sizes.begin() + 1, sizes.end()}; }
};

// An exported graph, node for node, after nodes that cut its inputs out of the batch.
struct Translation {
  pb::Graph graph;
  std::vector<pb::ModelGraph::Input> inputs;
  std::map<std::string, TensorFacts> facts;
};

// `state` has the graph's name for each placeholder of a parameter, buffer or constant. It may
// throw nlohmann's exceptions.
absl::StatusOr<Translation> Translate(const nlohmann::json& graph_module,
                                      const std::map<std::string, std::string>& state,
                                      const pb::Model& options);

// Fills in the graph of `function`, whose inputs are those of the export in order. `constants` has
// the value of each other placeholder. An operator that workers cannot run is refused at the user's
// line.
absl::Status TranslateFunction(const nlohmann::json& graph_module,
                               std::map<std::string, pb::Argument> constants,
                               pb::Function& function);

}  // namespace fedflock
