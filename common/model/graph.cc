#include "common/model/graph.h"

#include <algorithm>

namespace fedflock {

const pb::Argument& ArgumentOf(const pb::Node& node, std::string_view name) {
  const auto found = node.arguments().find(name);
  return found == node.arguments().end() ? pb::Argument::default_instance() : found->second;
}

Extent ExtentOf(absl::Span<const int64_t> values, Extent fallback) {
  return values.empty() ? fallback : Extent{values.front(), values.back()};
}

int64_t ParameterCount(const pb::ModelGraph& model) {
  int64_t count = 0;
  for (const pb::StateTensor& tensor : model.state()) {
    if (tensor.role() == pb::StateTensor::PARAMETER) count += ElementCount(tensor.shape());
  }
  return count;
}

int64_t StateBytes(const pb::ModelGraph& model) {
  int64_t bytes = 0;
  for (const pb::StateTensor& tensor : model.state()) {
    bytes +=
        ElementCount(tensor.shape()) * (tensor.role() == pb::StateTensor::INTEGER_BUFFER ? 8 : 4);
  }
  return bytes;
}

bool MixesRows(const pb::Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const pb::Node& node) {
    return node.op() == "aten::batch_norm" && ArgumentOf(node, "training").flag();
  });
}

}  // namespace fedflock
