#include "coordinator/label_checks.h"

#include <algorithm>
#include <cmath>

#include "common/methods.h"
#include "common/model/nodes.h"

namespace fedflock {
namespace {

constexpr int64_t kMaxClasses = 1'000'000;

template <typename Predicate>
absl::Status CheckLabels(const Table& table, std::string_view source, std::string_view expected,
                         Predicate fits) {
  const auto* bad = std::ranges::find_if_not(table.y, fits);
  if (bad == table.y.end()) return absl::OkStatus();
  return BadInput(source, ": row ", (bad - table.y.begin()) / table.targets,
                  " (counting examples from 0): expected ", expected, ", found ", *bad);
}

template <typename Predicate>
absl::Status CheckLabels(const Store& store, const LabelSources& sources, std::string_view expected,
                         Predicate fits) {
  RETURN_IF_ERROR(CheckLabels(store.train(), sources.train, expected, fits));
  return CheckLabels(store.test(), sources.test, expected, fits);
}

bool HasClasses(const pb::Model& options) {
  return options.loss() == pb::Model::cross_entropy || options.loss() == pb::Model::own;
}

// Whether the model has a vector of classes for each label, once they are last.
bool PutClassesLast(pb::ModelGraph& model, int64_t labels) {
  Shape shape(model.output_shape().begin(), model.output_shape().end());
  if (shape.empty()) return false;
  if (ElementCount({shape.data(), shape.size() - 1}) == labels) return true;
  if (ElementCount(absl::MakeSpan(shape).subspan(1)) != labels) return false;
  std::ranges::rotate(shape, shape.begin() + 1);
  model.mutable_output_shape()->Assign(shape.begin(), shape.end());
  for (pb::Graph* graph : {model.mutable_train(), model.mutable_eval()}) {
    pb::Node& node = *graph->add_nodes() =
        MakeNode("aten::movedim.int", {{"self", Value::Tensor(graph->output())},
                                       {"source", int64_t{1}},
                                       {"destination", int64_t{-1}}});
    node.set_output("%classes last");
    *node.mutable_shape() = model.output_shape();
    graph->set_output(node.output());
  }
  return true;
}

absl::Status CheckClasses(const pb::Model& options, pb::ModelGraph& model, const Store& store,
                          const LabelSources& sources) {
  const int64_t labels = store.train().targets;
  if (labels == 1 && model.output_shape_size() != 1 && !options.has_file()) {
    return BadInput("model: expected one vector of outputs for each example, found the shape ",
                    ShapeText(model.output_shape()), "; add `flatten`");
  }
  if (!PutClassesLast(model, labels)) {
    return BadInput(
        "model: expected a vector of classes for each of the ", labels, " labels in a row of ",
        sources.train, ", found outputs of the shape ", ShapeText(model.output_shape()),
        model.output_shape().empty() ? "; for one output use `loss: bce_with_logits` or `mse`"
                                     : "");
  }
  const int64_t outputs = *model.output_shape().rbegin();
  if (outputs < 2) {
    return BadInput(
        "model: expected at least 2 outputs for `cross_entropy`, found 1; use "
        "`loss: bce_with_logits` or `mse` for one output");
  }
  const auto whole = [](float label) { return label == std::floor(label); };
  RETURN_IF_ERROR(CheckLabels(store, sources,
                              "a class number for `cross_entropy` (`loss: mse` takes real targets)",
                              whole));
  return CheckLabels(
      store, sources,
      absl::StrCat("a label from 0 to ", outputs - 1, ", as the model has ", outputs, " outputs"),
      [&](float label) {
        return (label >= 0 && label < outputs) ||
               (options.has_ignore_label() && label == options.ignore_label());
      });
}

void ChooseIgnoredLabel(pb::Model& options, const Store& store) {
  if (options.has_ignore_label() || !HasClasses(options)) return;
  const auto pads = [](const Table& table) {
    return std::ranges::contains(table.y, kUsualPadding);
  };
  if (store.vocabulary() > 0 && store.train().targets > 1) {
    options.set_ignore_label(0);
  } else if (pads(store.train()) || pads(store.test())) {
    options.set_ignore_label(kUsualPadding);
  }
}

}  // namespace

absl::StatusOr<int64_t> OutputsOf(const Store& store, pb::Model::Loss loss,
                                  const LabelSources& sources) {
  if (loss != pb::Model::cross_entropy) return store.train().targets;
  if (store.train().targets != 1) {
    return BadInput(sources.train, ": expected one class number a row for `cross_entropy`, found ",
                    store.train().targets, " values");
  }
  // The test set has no say, or a stray label there would change the model.
  const float largest = std::ranges::max(store.train().y);
  return static_cast<int64_t>(std::clamp<float>(largest + 1, 2, kMaxClasses));
}

absl::Status FitOutputs(pb::Model& options, pb::ModelGraph& model, const Store& store,
                        const LabelSources& sources) {
  if (options.has_ignore_label() && !HasClasses(options))
    return BadInput("model.ignore_label: expected `loss: cross_entropy`, found `",
                    pb::Model::Loss_Name(options.loss()), "`");
  ChooseIgnoredLabel(options, store);
  if (options.loss() == pb::Model::cross_entropy)
    return CheckClasses(options, model, store, sources);
  if (options.loss() == pb::Model::own) {
    // Any other output gives no accuracy.
    if (!PutClassesLast(model, store.train().targets) || *model.output_shape().rbegin() < 2)
      model.mutable_eval()->clear_output();
    model.mutable_train()->clear_output();
    return absl::OkStatus();
  }
  if (model.output_shape().empty()) model.add_output_shape(1);
  if (const int64_t outputs = ElementCount(model.output_shape());
      outputs != store.train().targets) {
    return BadInput("model: expected ", store.train().targets, " outputs, one for each target in ",
                    sources.train, ", found ", outputs);
  }
  if (options.loss() == pb::Model::mse) return absl::OkStatus();
  return CheckLabels(store, sources, "a target from 0 to 1 for `bce_with_logits`",
                     [](float target) { return target >= 0 && target <= 1; });
}

int64_t ScoredLabels(const pb::Model& options, const Table& table, absl::Span<const int32_t> rows) {
  int64_t count = std::ssize(rows) * (HasClasses(options) ? table.targets : 1);
  if (!options.has_ignore_label()) return count;
  for (const int32_t row : rows)
    count -= std::ranges::count(table.Targets(row), options.ignore_label());
  return count;
}

}  // namespace fedflock
