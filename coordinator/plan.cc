#include "coordinator/plan.h"

#include <algorithm>
#include <cmath>

#include "common/experiment/experiment.h"
#include "common/model/graph.h"
#include "common/model/learners.h"
#include "common/model/sequential.h"
#include "common/model/zoo.h"
#include "common/protocol.h"
#include "coordinator/gossip_plan.h"

namespace fedflock {
namespace {

constexpr int64_t kDefaultCohort = 10;
constexpr int64_t kMaxCohort = 10'000'000;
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

// How many outputs the labels call for.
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

absl::StatusOr<pb::ModelGraph> BuildModel(pb::Model& model, const Store& store, int64_t outputs) {
  const Shape input(store.example_shape().begin(), store.example_shape().end());
  if (model.has_name()) CompleteZooModel(outputs, *model.mutable_name());
  auto graph = model.has_name() ? BuildZooModel(model.name(), input)
                                : BuildSequential(model.layers(), input);
  if (graph.ok()) return graph;
  if (!model.has_name()) return BadInput("model.layers.", graph.status().message());
  return BadInput("model.name: `", ChosenKind(model.name())->name(),
                  "` does not fit examples of the shape ", ShapeText(input), ": layer ",
                  graph.status().message());
}

absl::Status CheckOutputs(const pb::ModelGraph& model, pb::Model::Loss loss, const Store& store,
                          const LabelSources& sources) {
  if (model.output_shape_size() != 1) {
    return BadInput("model: expected one vector of outputs for each example, found the shape ",
                    ShapeText(model.output_shape()), "; add `flatten`");
  }
  const int64_t outputs = model.output_shape(0);
  if (loss == pb::Model::cross_entropy) {
    if (outputs < 2) {
      return BadInput(
          "model: expected at least 2 outputs for `cross_entropy`, found 1; use "
          "`loss: bce_with_logits` or `mse` for one output");
    }
    const auto whole = [](float label) { return label == std::floor(label); };
    RETURN_IF_ERROR(
        CheckLabels(store, sources,
                    "a class number for `cross_entropy` (`loss: mse` takes real targets)", whole));
    return CheckLabels(
        store, sources,
        absl::StrCat("a label from 0 to ", outputs - 1, ", as the model has ", outputs, " outputs"),
        [limit = static_cast<float>(outputs)](float label) { return label >= 0 && label < limit; });
  }
  if (outputs != store.train().targets) {
    return BadInput("model: expected ", store.train().targets, " outputs, one for each target in ",
                    sources.train, ", found ", outputs);
  }
  if (loss == pb::Model::mse) return absl::OkStatus();
  return CheckLabels(store, sources, "a target from 0 to 1 for `bce_with_logits`",
                     [](float target) { return target >= 0 && target <= 1; });
}

// Batch statistics of a single value are undefined.
absl::Status CheckBatchNorm(const pb::ModelGraph& model, const pb::Client& client,
                            const Store& store) {
  const auto normalizes_pixel = [](const pb::Node& node) {
    return node.op() == "aten::batch_norm" && ArgumentOf(node, "training").flag() &&
           ElementCount(node.shape()) == node.shape(0);
  };
  if (std::ranges::any_of(model.eval().nodes(), normalizes_pixel)) {
    return BadInput(
        "model: expected `track_running_stats` in a batch norm over 1x1 images, since "
        "a test batch may hold one row, found it off");
  }
  if (std::ranges::none_of(model.train().nodes(), normalizes_pixel)) return absl::OkStatus();
  for (int64_t id = 0; id < store.clients(); ++id) {
    const int64_t rows = store.ClientSize(id);
    if (rows == 0 ||
        (client.batch_size() == kWord ? rows : (rows - 1) % client.batch_size() + 1) > 1) {
      continue;
    }
    return BadInput(
        "client.batch_size: expected batches of 2 or more for a batch norm over 1x1 "
        "images, found a batch of 1 in client ",
        id, ", which has ", rows, " rows");
  }
  return absl::OkStatus();
}

absl::Status CompleteCohort(pb::Experiment& experiment, int64_t clients) {
  pb::Federated& federated = *experiment.mutable_federated();
  if (!federated.has_clients_per_round()) {
    federated.set_clients_per_round(clients < kDefaultCohort ? kWord : kDefaultCohort);
  }
  const int64_t cohort = CohortSize(experiment, clients);
  if (cohort <= std::min(clients, kMaxCohort)) return absl::OkStatus();
  return BadInput("federated.clients_per_round: expected at most ", std::min(clients, kMaxCohort),
                  cohort > clients ? ", the number of clients" : "", ", found ", cohort);
}

absl::StatusOr<pb::ModelGraph> PlanNetwork(pb::Experiment& experiment, const Store& store,
                                           const LabelSources& sources) {
  const pb::Model::Loss loss = experiment.model().loss();
  ASSIGN_OR_RETURN(const int64_t outputs, OutputsOf(store, loss, sources));
  ASSIGN_OR_RETURN(pb::ModelGraph model, BuildModel(*experiment.mutable_model(), store, outputs));
  if (ParameterCount(model) == 0) return BadInput("model: expected some parameters, found none");
  RETURN_IF_ERROR(CheckOutputs(model, loss, store, sources));
  RETURN_IF_ERROR(CheckBatchNorm(model, experiment.client(), store));
  return model;
}

absl::StatusOr<pb::ModelGraph> PlanModel(pb::Experiment& experiment, const Store& store,
                                         const LabelSources& sources) {
  const pb::Model& model = experiment.model();
  if (model.has_name() == !model.layers().empty()) {
    return BadInput("model: expected either `name` or `layers`, found ",
                    model.has_name() ? "both" : "neither");
  }
  const bool ratings = experiment.data().holds() == pb::Data::ratings;
  if (ratings != model.name().has_matrix_factorisation()) {
    return BadInput(
        "model: expected `matrix_factorisation` and `data.holds: ratings` together, found only "
        "the ",
        ratings ? "latter" : "former");
  }
  if (!IsSmallLearner(model)) return PlanNetwork(experiment, store, sources);
  const std::string key = absl::StrCat("model.name: `", ChosenKind(model.name())->name(), "`");
  if (!experiment.has_gossip()) return BadInput(key, ": expected a `gossip` section, found none");
  return Prefixed(key, BuildSmallLearner(model.name(), store));
}

}  // namespace

absl::StatusOr<pb::ModelGraph> PlanRun(pb::Experiment& experiment, const Store& store,
                                       const LabelSources& sources) {
  ASSIGN_OR_RETURN(pb::ModelGraph model, PlanModel(experiment, store, sources));
  RETURN_IF_ERROR(experiment.has_gossip() ? PlanGossip(experiment, model, store.clients())
                                          : CompleteCohort(experiment, store.clients()));
  return model;
}

absl::StatusOr<PlannedRun> PlanSubmission(pb::Submission submission, const BlobStore& blobs) {
  PlannedRun run{std::move(submission)};
  pb::Experiment& experiment = *run.submission.mutable_experiment();
  ASSIGN_OR_RETURN(experiment, ParseExperiment(ToYaml(experiment), "the submitted experiment"));
  ASSIGN_OR_RETURN(run.store, Store::Open(run.submission.store(), blobs));
  ASSIGN_OR_RETURN(run.model, PlanRun(experiment, run.store));
  return run;
}

}  // namespace fedflock
