#include "common/model/graph.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/str_join.h"

namespace fedflock {

const pb::Argument& ArgumentOf(const pb::Node& node, std::string_view name) {
  const auto found = node.arguments().find(name);
  return found == node.arguments().end() ? pb::Argument::default_instance() : found->second;
}

Extent ExtentOf(absl::Span<const int64_t> values, Extent fallback) {
  return values.empty() ? fallback : Extent{values.front(), values.back()};
}

bool Matches(const std::string& pattern, const pb::StateTensor& tensor) {
  const auto matches = [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
           fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
  };
  return matches(tensor.name()) || std::ranges::any_of(tensor.aliases(), matches);
}

std::string FirstNames(absl::Span<const std::string> names) {
  constexpr size_t kShown = 12;
  return absl::StrJoin(names.subspan(0, kShown), ", ") +
         (names.size() > kShown ? " and so on" : "");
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
