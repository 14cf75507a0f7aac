#include "coordinator/user_method_checks.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/ascii.h"
#include "common/methods.h"
#include "common/model/learners.h"
#include "common/model/operators.h"
#include "common/protocol.h"
#include "common/user_method.h"
#include "coordinator/federated/conflicts.h"

namespace fedflock {
namespace {

constexpr int64_t kMaxStateValues = 100'000'000;

bool Allows(const pb::Function::Bounds& bounds, int64_t size) {
  return size >= bounds.least() && size <= bounds.most();
}

bool TakesRows(const pb::Function::Port& input, absl::Span<const int64_t> row_shape) {
  return std::ranges::equal(input.sizes() | std::views::drop(1), row_shape, Allows);
}

absl::Status CheckInput(const pb::Function::Port& input, const pb::Experiment& experiment,
                        const pb::ModelGraph& model, const Store& store) {
  const int64_t parameters = SharedValues(model);
  if (input.is_vector() && (input.sizes().empty() || !Allows(*input.sizes().rbegin(), parameters)))
    return BadInput("it was exported for another size of model. Give `export_method` size=",
                    parameters);
  const int64_t targets = store.train().targets;
  const bool classes = experiment.model().loss() == pb::Model::cross_entropy;
  const bool wrong_target =
      input.name() == "target" &&
      (input.is_integer() != classes ||
       !(TakesRows(input, {targets}) || (targets == 1 && input.sizes_size() == 1)));
  if (!wrong_target && (input.name() != "output" || TakesRows(input, model.output_shape())))
    return absl::OkStatus();
  return BadInput("it was exported for another `", input.name(),
                  "`. Give `export_method` an example whose rows are outputs of the shape ",
                  ShapeText(model.output_shape()), ", and ", targets,
                  classes ? " class number" : " float target", targets == 1 ? "" : "s");
}

absl::Status CheckFunction(const pb::Function& function, const pb::Experiment& experiment,
                           const pb::ModelGraph& model, const Store& store) {
  if (function.outputs().empty() || function.outputs_size() != function.graph().results_size())
    return BadInput("the graph is damaged");
  // A submission may come from any program.
  for (const pb::Node& node : function.graph().nodes()) {
    if (!IsAllowed(node.op()) || DrawsMask(node))
      return BadInput("expected operators that fedflock can run, found ", node.op());
  }
  for (const pb::Function::Port& input : function.inputs())
    RETURN_IF_ERROR(CheckInput(input, experiment, model, store));
  return absl::OkStatus();
}

absl::Status CheckState(const pb::UserMethod::State& state, const pb::UserMethod& method) {
  const bool sized = std::ranges::all_of(
      state.shape(), [](int64_t size) { return size > 0 && size <= kMaxStateValues; });
  if (!sized || ElementCount(state.shape()) > kMaxStateValues || !std::isfinite(state.initial()))
    return BadInput("expected a finite start, and from 1 to ", kMaxStateValues,
                    " values, found the shape ", ShapeText(state.shape()));
  if (IsMessage(state) && !Returns(FindFunction(method, "send"), state.name()))
    return BadInput("expected `send` to return this message, found that it does not");
  return absl::OkStatus();
}

absl::Status CheckInGossip(const pb::Gossip& gossip, const pb::UserMethod& method) {
  const bool merges = HasFunction(method, "merge");
  const pb::NodeKind& node = gossip.node();
  return Refuse("`gossip`",
                {{ActsInRounds(method) || !MetricsOf(method).empty(),
                  "a function other than `merge` and `loss`", "it is for a federated run"},
                 {merges && (MixesNeighbours(gossip) || node.has_pens()), "`merge`",
                  "this protocol or kind of node mixes many models at once"},
                 {merges && (node.has_partitioned() || node.has_sampled()), "`merge`",
                  "this kind of node merges only a part of a model"},
                 {merges && gossip.on_receive() != pb::Gossip::merge_update &&
                      gossip.on_receive() != pb::Gossip::update_merge,
                  "`merge`", "with this `on_receive`, nodes do not merge"}});
}

absl::Status CheckInFederation(const pb::Experiment& experiment, const pb::UserMethod& method) {
  const pb::Federated& federated = experiment.federated();
  const pb::Function* server = FindFunction(method, "server_step");
  const bool aggregates = HasFunction(method, "aggregate");
  const bool corrects = HasFunction(method, "correct");
  const bool plain =
      federated.algorithm().has_fedavg() || (federated.algorithm().has_fedprox() && !corrects);
  const bool private_run = experiment.has_privacy();
  return Refuse("this method",
                {{HasFunction(method, "merge"), "a federated run", "`merge` is for gossip"},
                 {ActsInRounds(method) && !plain, "`federated.algorithm`",
                  "its functions build on `fedavg`, or without `correct`, on `fedprox`"},
                 {ActsInRounds(method) && !federated.private_layers().empty(),
                  "`federated.private_layers`", "its vectors hold all of the parameters"},
                 {!MetricsOf(method).empty() && !HasGlobalModel(federated),
                  "a run without a whole global model", "its metrics score that model"},
                 {corrects && experiment.evaluation().fine_tune_epochs() > 0,
                  "`evaluation.fine_tune_epochs`", "`correct` is for the steps of a round"},
                 {aggregates && !federated.aggregator().has_mean(), "`federated.aggregator`",
                  "it has its own `aggregate`"},
                 {Returns(server, "weights") && !HasPlainServer(federated),
                  "a server optimiser or its schedule",
                  "`server_step` returns the weights itself. Return an `update`"},
                 {private_run && std::ranges::any_of(method.state(), IsMessage), "`privacy`",
                  "its messages would leave the clients without noise"},
                 {private_run && aggregates && experiment.privacy().noise() == pb::Privacy::central,
                  "central noise", "that is sized for a sum. Use `noise: local`"},
                 {private_run && Reads(server, "cohort"), "`privacy`",
                  "`cohort` would give away who took part"}});
}

}  // namespace

absl::Status CheckUserMethod(const pb::Experiment& experiment, const pb::ModelGraph& model,
                             const Store& store) {
  const pb::UserMethod& method = model.method();
  if (!experiment.has_method()) return absl::OkStatus();
  const bool scores = HasFunction(method, "loss") || !MetricsOf(method).empty();
  RETURN_IF_ERROR(Refuse(
      "this method",
      {{IsSmallLearner(experiment.model()), "a small learner", "its functions are for networks"},
       {scores && experiment.model().loss() == pb::Model::own, "`model.loss: own`",
        "its loss or metrics need the model's outputs"}}));
  RETURN_IF_ERROR(experiment.has_gossip() ? CheckInGossip(experiment.gossip(), method)
                                          : CheckInFederation(experiment, method));
  for (const pb::Function* metric : MetricsOf(method)) {
    const std::string_view name = std::string_view(metric->name()).substr(kMetricPrefix.size());
    const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
    if (name.empty() || name == "loss" || name == "accuracy" ||
        !std::ranges::all_of(name, is_plain))
      return BadInput("`", metric->name(),
                      "`: expected a new name in ASCII letters, digits and underscores");
  }
  for (const pb::Function& function : method.functions())
    RETURN_IF_ERROR(Prefixed(absl::StrCat("`", function.name(), "`"),
                             CheckFunction(function, experiment, model, store)));
  for (const pb::UserMethod::State& state : method.state())
    RETURN_IF_ERROR(Prefixed(absl::StrCat("`", state.name(), "`"), CheckState(state, method)));
  return absl::OkStatus();
}

}  // namespace fedflock
