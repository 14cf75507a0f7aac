#include "common/model/frozen.h"

#include <ranges>

#include "common/model/graph.h"
#include "common/model/operators.h"

namespace fedflock {
namespace {

std::set<std::string> ValuesWithGradient(const pb::Graph& graph) {
  std::set<std::string> reached{graph.loss().empty() ? graph.output() : graph.loss()};
  const auto is_reached = [&](const std::string& name) { return reached.contains(name); };
  for (const pb::Node& node : std::views::reverse(graph.nodes())) {
    const bool stops = BaseName(node.op()) == "detach" || node.op().starts_with("number::") ||
                       (node.op().starts_with("no_grad::") && !IsView(node.op()));
    // What is written into a view is read through its base.
    const bool used = IsInPlace(node.op()) || is_reached(node.output()) ||
                      std::ranges::any_of(node.more_outputs(), is_reached);
    if (used && !stops) ForEachInput(node, [&](const std::string& name) { reached.insert(name); });
  }
  return reached;
}

}  // namespace

absl::Status ChooseFrozen(const pb::Model& options, pb::ModelGraph& model) {
  const std::set<std::string> learning = ValuesWithGradient(model.train());
  std::vector<std::string> names;
  std::set<std::string> unmatched(options.trainable().begin(), options.trainable().end());
  bool any = false;
  for (pb::StateTensor& tensor : *model.mutable_state()) {
    if (tensor.role() != pb::StateTensor::PARAMETER) continue;
    names.push_back(tensor.name());
    if (!options.trainable().empty()) tensor.set_is_frozen(true);
    for (const std::string& pattern : options.trainable()) {
      if (!Matches(pattern, tensor)) continue;
      tensor.set_is_frozen(false);
      unmatched.erase(pattern);
    }
    if (!learning.contains(tensor.name())) tensor.set_is_frozen(true);
    any = any || !tensor.is_frozen();
  }
  if (!unmatched.empty()) {
    return BadInput("model.trainable: expected `", *unmatched.begin(),
                    "` to match a parameter, found none among ", FirstNames(names));
  }
  if (any) return absl::OkStatus();
  return BadInput("model: expected some parameters",
                  names.empty() ? "" : " that train and affect the output", ", found none");
}

Weights SetFrozenAside(pb::ModelGraph& model, Weights* weights) {
  const auto all = std::exchange(*model.mutable_state(), {});
  Weights kept;
  Weights frozen;
  for (int i = 0; i < all.size(); ++i) {
    *(all[i].is_frozen() ? model.add_frozen() : model.add_state()) = all[i];
    if (weights != nullptr)
      (all[i].is_frozen() ? frozen : kept).push_back(std::move((*weights)[i]));
  }
  if (weights != nullptr) *weights = std::move(kept);
  return frozen;
}

pb::ModelGraph FrozenPart(const pb::ModelGraph& model) {
  pb::ModelGraph part;
  *part.mutable_state() = model.frozen();
  return part;
}

absl::StatusOr<TensorFile> StateDict(const pb::ModelGraph& model, std::string_view weights,
                                     std::string_view frozen_weights) {
  ASSIGN_OR_RETURN(TensorFile file, ParseSafetensors(weights));
  if (!frozen_weights.empty()) {
    ASSIGN_OR_RETURN(TensorFile frozen, ParseSafetensors(frozen_weights));
    file.tensors.merge(frozen.tensors);
  }
  for (const auto* tensors : {&model.state(), &model.frozen()}) {
    for (const pb::StateTensor& tensor : *tensors) {
      for (const std::string& alias : tensor.aliases())
        file.tensors[alias] = file.tensors[tensor.name()];
      if (tensor.is_hidden()) file.tensors.erase(tensor.name());
    }
  }
  return file;
}

}  // namespace fedflock
