#include "coordinator/plan.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "common/experiment/experiment.h"
#include "common/methods.h"
#include "common/model/frozen.h"
#include "common/model/graph.h"
#include "common/model/learners.h"
#include "common/model/lstm.h"
#include "common/model/operators.h"
#include "common/model/sequential.h"
#include "common/model/zoo.h"
#include "coordinator/federated/conflicts.h"
#include "coordinator/federated/method_plan.h"
#include "coordinator/gossip_plan.h"
#include "coordinator/input_checks.h"
#include "coordinator/stopping.h"
#include "coordinator/user_method_checks.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace fedflock {
namespace {

constexpr float kMaxVocabulary = 1e6;

absl::StatusOr<pb::ModelGraph> BuildLstmFor(pb::ZooModel::Lstm& options, const Shape& input,
                                            const Store& store) {
  if (!options.has_vocabulary()) {
    const Table& table = store.train();
    const float last_input = table.x.type == DType::kU8 ? std::ranges::max(table.x.As<uint8_t>())
                                                        : std::ranges::max(table.x.As<float>());
    const float ids =
        std::clamp(std::max(last_input, std::ranges::max(table.y)) + 1, 2.0F, kMaxVocabulary);
    options.set_vocabulary(store.vocabulary() > 0 ? store.vocabulary() : static_cast<int64_t>(ids));
  }
  return BuildLstm(options, input, /*at_every_place=*/store.train().targets > 1);
}

absl::StatusOr<pb::ModelGraph> BuildModel(pb::Experiment& experiment, const Store& store,
                                          const LabelSources& sources) {
  pb::Model& model = *experiment.mutable_model();
  ASSIGN_OR_RETURN(const Shape input, InputShapeOf(experiment.data(), store));
  if (model.name().has_shakespeare_lstm())
    return Prefixed("model.name: `shakespeare_lstm`",
                    BuildLstmFor(*model.mutable_name()->mutable_shakespeare_lstm(), input, store));
  ASSIGN_OR_RETURN(const int64_t outputs, OutputsOf(store, model.loss(), sources));
  if (model.has_name()) CompleteZooModel(outputs, *model.mutable_name());
  auto graph = model.has_name() ? BuildZooModel(model.name(), input)
                                : BuildSequential(model.layers(), input);
  if (graph.ok()) return graph;
  if (!model.has_name()) return BadInput("model.layers.", graph.status().message());
  return BadInput("model.name: `", ChosenKind(model.name())->name(),
                  "` does not fit examples of the shape ", ShapeText(input), ": layer ",
                  graph.status().message());
}

// Batch statistics of a single value are undefined.
absl::Status CheckBatchNorm(const pb::ModelGraph& model, const pb::Client& client,
                            const Store& store) {
  const auto normalizes_pixel = [](const pb::Node& node) {
    return node.op() == "aten::batch_norm" && ArgumentOf(node, "training").flag() &&
           !node.shape().empty() && ElementCount(node.shape()) == node.shape(0);
  };
  // Its shapes need not be by row. LibTorch then refuses such a batch as it comes.
  if (model.train().needs_true_size()) return absl::OkStatus();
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

absl::StatusOr<pb::ModelGraph> PlanNetwork(pb::Experiment& experiment, const Store& store,
                                           const pb::ModelGraph& exported,
                                           const LabelSources& sources) {
  pb::Model& options = *experiment.mutable_model();
  ASSIGN_OR_RETURN(pb::ModelGraph model,
                   options.has_file() ? exported : BuildModel(experiment, store, sources));
  RETURN_IF_ERROR(CheckOperators(model));
  RETURN_IF_ERROR(ChooseFrozen(options, model));
  if (options.has_file() || !model.inputs().empty())
    RETURN_IF_ERROR(FitInputs(experiment, model, store));
  RETURN_IF_ERROR(FitOutputs(options, model, store, sources));
  RETURN_IF_ERROR(CheckBatchNorm(model, experiment.client(), store));
  return model;
}

// Equal for equal messages, whose maps may be in any order.
std::string StableBytes(const google::protobuf::Message& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream out(&stream);
    out.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&out);
  }
  return bytes;
}

absl::Status CheckModelKeys(const pb::Model& model) {
  const int sources = int{model.has_name()} + int{!model.layers().empty()} + int{model.has_file()};
  if (sources != 1)
    return BadInput("model: expected one of `name`, `layers` and `file`, found ",
                    sources == 0 ? "none" : "more");
  if (!model.has_file() && (model.has_eval_file() || model.loss() == pb::Model::own))
    return BadInput("model: expected a `file` with ",
                    model.has_eval_file() ? "`eval_file`" : "`loss: own`", ", found none");
  if (model.has_labels_input() && model.loss() != pb::Model::own)
    return BadInput("model.labels_input: expected `loss: own`, found `",
                    pb::Model::Loss_Name(model.loss()), "`");
  if (IsSmallLearner(model) && (!model.trainable().empty() || model.has_ignore_label()))
    return BadInput(
        "model: expected a network with `trainable` or `ignore_label`, found a small learner");
  return absl::OkStatus();
}

absl::StatusOr<pb::ModelGraph> PlanModel(pb::Experiment& experiment, const Store& store,
                                         const pb::ModelGraph& exported,
                                         const LabelSources& sources) {
  const pb::Model& model = experiment.model();
  RETURN_IF_ERROR(CheckModelKeys(model));
  const bool ratings = experiment.data().holds() == pb::Data::ratings;
  if (ratings != model.name().has_matrix_factorisation()) {
    return BadInput(
        "model: expected `matrix_factorisation` and `data.holds: ratings` together, found only "
        "the ",
        ratings ? "latter" : "former");
  }
  if (!IsSmallLearner(model)) return PlanNetwork(experiment, store, exported, sources);
  const std::string key = absl::StrCat("model.name: `", ChosenKind(model.name())->name(), "`");
  if (!experiment.has_gossip()) return BadInput(key, ": expected a `gossip` section, found none");
  if (experiment.data().has_images())
    return BadInput(key, ": expected no `data.images`, found some");
  return Prefixed(key, BuildSmallLearner(model.name(), store));
}

}  // namespace

absl::StatusOr<pb::ModelGraph> PlanRun(pb::Experiment& experiment, const Store& store,
                                       const pb::ModelGraph& exported,
                                       const LabelSources& sources) {
  ASSIGN_OR_RETURN(pb::ModelGraph model, PlanModel(experiment, store, exported, sources));
  *model.mutable_method() = exported.method();
  if (experiment.has_gossip()) RETURN_IF_ERROR(CheckConflicts(experiment, model, store));
  RETURN_IF_ERROR(experiment.has_gossip() ? PlanGossip(experiment, model, store.clients())
                                          : PlanFederated(experiment, model, store));
  RETURN_IF_ERROR(Prefixed("method", CheckUserMethod(experiment, model, store)));
  RETURN_IF_ERROR(CheckStop(experiment, model, store));
  return model;
}

absl::StatusOr<std::string> PutUserMethod(const pb::UserMethod& method, const BlobStore& blobs) {
  return blobs.Put({StableBytes(method)});
}

absl::StatusOr<std::string> PutExportedModel(const pb::ModelGraph& graph, std::string_view source,
                                             const BlobStore& blobs) {
  return blobs.Put({source, "\n", StableBytes(graph)});
}

absl::StatusOr<PlannedRun> PlanSubmission(pb::Submission submission, const BlobStore& blobs) {
  PlannedRun run{std::move(submission)};
  pb::Experiment& experiment = *run.submission.mutable_experiment();
  ASSIGN_OR_RETURN(experiment, ParseExperiment(ToYaml(experiment), "the submitted experiment"));
  ASSIGN_OR_RETURN(run.store, OpenTrainingStore(experiment, run.submission.store(), blobs));
  pb::ModelGraph exported;
  if (experiment.model().has_file()) {
    ASSIGN_OR_RETURN(const MappedFile blob, blobs.Map(run.submission.exported_model()));
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(blob.bytes(), absl::MaxSplits('\n', 1));
    run.model_source = parts.first;
    if (!exported.ParseFromString(parts.second))
      return BadInput("expected the graphs of `model.file`, found other bytes");
  }
  exported.clear_method();
  if (experiment.has_method()) {
    ASSIGN_OR_RETURN(const MappedFile blob, blobs.Map(run.submission.method()));
    if (!exported.mutable_method()->ParseFromString(blob.bytes()))
      return BadInput("expected the functions of `method`, found other bytes");
  }
  ASSIGN_OR_RETURN(run.model, PlanRun(experiment, run.store, exported));
  SetFrozenAside(run.model);
  if (run.submission.options().driven()) RETURN_IF_ERROR(CheckDriven(experiment, run.model));
  return run;
}

}  // namespace fedflock
