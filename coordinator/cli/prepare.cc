#include "coordinator/cli/prepare.h"

#include <iostream>
#include <ranges>

#include "common/experiment/experiment.h"
#include "common/methods.h"
#include "common/model/frozen.h"
#include "coordinator/exported/exported_model.h"
#include "coordinator/exported/method_file.h"
#include "coordinator/federated/conflicts.h"
#include "coordinator/import/formats/churn_trace.h"
#include "coordinator/import/formats/edge_list.h"
#include "coordinator/import/formats/speed_file.h"
#include "coordinator/import/import.h"
#include "coordinator/plan.h"

namespace fedflock {
namespace {

absl::StatusOr<Weights> StartingWeights(const pb::Experiment& experiment,
                                        const pb::ModelGraph& model, Weights exported) {
  const pb::Model& options = experiment.model();
  if (!options.has_init())
    return options.has_file() ? std::move(exported) : DrawWeights(model, experiment.seed());
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(options.init()));
  return Prefixed(options.init(), ParseWeights(model, file.bytes(), std::move(exported)));
}

// A model's inputs settle what the `data` section leaves open.
absl::StatusOr<ImportedData> ImportFor(pb::Experiment& experiment, const pb::ModelGraph& exported,
                                       const BlobStore& blobs) {
  pb::Data& data = *experiment.mutable_data();
  const auto inputs =
      exported.inputs() | std::views::drop(experiment.model().loss() == pb::Model::own ? 1 : 0);
  const bool tokens =
      experiment.model().name().has_shakespeare_lstm() ||
      (!inputs.empty() && std::ranges::all_of(inputs, &pb::ModelGraph::Input::is_integer));
  if (tokens && !data.has_divide_by()) data.set_divide_by(1);
  if (inputs.size() < 2 || !data.features().empty())
    return ImportData(data, experiment.seed(), blobs);
  pb::Data named = data;
  for (const pb::ModelGraph::Input& input : inputs) named.add_features(input.name());
  absl::StatusOr<ImportedData> by_name = ImportData(named, experiment.seed(), blobs);
  if (by_name.ok()) data = std::move(named);
  if (by_name.ok()) return by_name;
  // The file may hold the inputs side by side.
  absl::StatusOr<ImportedData> joined = ImportData(data, experiment.seed(), blobs);
  return joined.ok() ? joined : by_name;
}

absl::Status PutStartingWeights(const pb::Experiment& experiment, Weights exported, PlannedRun& run,
                                const BlobStore& blobs) {
  ASSIGN_OR_RETURN(Weights weights, Prefixed("model.init", StartingWeights(experiment, run.model,
                                                                           std::move(exported))));
  const Weights frozen = SetFrozenAside(run.model, &weights);
  ASSIGN_OR_RETURN(*run.submission.mutable_weights(), PutWeights(run.model, weights, blobs));
  if (frozen.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(*run.submission.mutable_frozen_weights(),
                   PutWeights(FrozenPart(run.model), frozen, blobs));
  return absl::OkStatus();
}

absl::StatusOr<std::string> PutGraph(const pb::Gossip& gossip, int64_t nodes,
                                     const BlobStore& blobs) {
  if (!gossip.topology().has_file()) return "";
  const pb::Topology::File& file = gossip.topology().file();
  ASSIGN_OR_RETURN(const Topology graph, ReadEdgeList(file.path(), file.directed(), nodes));
  return graph.Put(blobs);
}

absl::StatusOr<std::string> PutChurnTrace(const pb::Experiment& experiment, int64_t nodes,
                                          const BlobStore& blobs) {
  if (!experiment.gossip().churn().has_trace()) return "";
  const pb::Churn::Trace& file = experiment.gossip().churn().trace();
  ASSIGN_OR_RETURN(const ChurnTrace trace,
                   ReadChurnTrace(file.path(), file.ticks_per_unit(), nodes));
  const int64_t covered = CeilDiv(trace.End(), experiment.gossip().round_ticks());
  if (file.repeat() || covered >= experiment.rounds()) return trace.Put(blobs);
  return BadInput(file.path(), ": all nodes stay offline from tick ", trace.End(), ", in round ",
                  covered, " of ", experiment.rounds(),
                  ". Lower `rounds`, raise `ticks_per_unit` or set `repeat: true`");
}

absl::Status PutDeviceFiles(const pb::Devices& devices, int64_t clients, const BlobStore& blobs,
                            pb::Submission& submission) {
  if (devices.availability().has_trace()) {
    const pb::Churn::Trace& file = devices.availability().trace();
    ASSIGN_OR_RETURN(const ChurnTrace trace,
                     Prefixed("devices.availability",
                              ReadChurnTrace(file.path(), file.ticks_per_unit(), clients)));
    ASSIGN_OR_RETURN(*submission.mutable_churn_trace(), trace.Put(blobs));
  }
  DeviceSpeeds speeds;
  bool any = false;
  for (int speed = 0; speed < kSpeeds; ++speed) {
    const pb::Rate* rate = RateOf(devices, speed);
    if (rate == nullptr || !rate->has_file()) continue;
    ASSIGN_OR_RETURN(speeds.tables[speed], Prefixed(absl::StrCat("devices.", kSpeedKeys[speed]),
                                                    ReadSpeedFile(rate->file(), clients)));
    any = true;
  }
  if (any) {
    ASSIGN_OR_RETURN(*submission.mutable_device_speeds(), speeds.Put(blobs));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PlannedRun> PrepareRun(pb::Experiment experiment, const pb::RunOptions& options,
                                      const BlobStore& blobs) {
  PlannedRun run;
  *run.submission.mutable_options() = options;
  ExportedModel exported;
  if (experiment.model().has_file()) {
    ASSIGN_OR_RETURN(exported, ReadExportedModel(experiment.model()));
    run.model_source = exported.source_hash;
    ASSIGN_OR_RETURN(*run.submission.mutable_exported_model(),
                     PutExportedModel(exported.graph, run.model_source, blobs));
  }
  if (experiment.has_method()) {
    ASSIGN_OR_RETURN(const MappedFile file,
                     Prefixed("method", MappedFile::Open(experiment.method())));
    ASSIGN_OR_RETURN(*exported.graph.mutable_method(),
                     Prefixed("method: " + experiment.method(), ParseMethodFile(file.bytes())));
    ASSIGN_OR_RETURN(*run.submission.mutable_method(),
                     PutUserMethod(exported.graph.method(), blobs));
  }
  ASSIGN_OR_RETURN(const ImportedData data, ImportFor(experiment, exported.graph, blobs));
  std::cerr << data.warnings;
  ASSIGN_OR_RETURN(run.store, OpenTrainingStore(experiment, data.ref, blobs));
  ASSIGN_OR_RETURN(run.model, PlanRun(experiment, run.store, exported.graph,
                                      {data.train_source, data.test_source}));
  RETURN_IF_ERROR(PutStartingWeights(experiment, std::move(exported.weights), run, blobs));
  if (options.driven()) RETURN_IF_ERROR(CheckDriven(experiment, run.model));
  ASSIGN_OR_RETURN(
      *run.submission.mutable_graph(),
      Prefixed("gossip.topology", PutGraph(experiment.gossip(), run.store.clients(), blobs)));
  ASSIGN_OR_RETURN(*run.submission.mutable_churn_trace(),
                   Prefixed("gossip.churn", PutChurnTrace(experiment, run.store.clients(), blobs)));
  RETURN_IF_ERROR(PutDeviceFiles(experiment.devices(), run.store.clients(), blobs, run.submission));
  *run.submission.mutable_store() = data.ref;
  *run.submission.mutable_experiment() = std::move(experiment);
  return run;
}

absl::StatusOr<PlannedRun> PrepareRun(const ExperimentSource& source, const pb::RunOptions& options,
                                      const BlobStore& blobs) {
  ASSIGN_OR_RETURN(pb::Experiment experiment, LoadExperiment(source.file, source.overrides));
  return Prefixed(source.file.string(), PrepareRun(std::move(experiment), options, blobs));
}

}  // namespace fedflock
