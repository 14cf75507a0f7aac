#include "coordinator/cli/prepare.h"

#include "common/experiment/experiment.h"
#include "common/model/weights.h"
#include "coordinator/import/import.h"
#include "coordinator/plan.h"

namespace fedflock {
namespace {

absl::StatusOr<Weights> StartingWeights(const pb::Experiment& experiment,
                                        const pb::ModelGraph& model) {
  if (!experiment.model().has_init()) return DrawWeights(model, experiment.seed());
  const std::string& path = experiment.model().init();
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  return Prefixed(path, ParseWeights(model, file.bytes()));
}

absl::StatusOr<PreparedRun> Prepare(pb::Experiment experiment, const BlobStore& blobs) {
  PreparedRun run;
  ASSIGN_OR_RETURN(const ImportedData data,
                   ImportData(experiment.data(), experiment.seed(), blobs));
  ASSIGN_OR_RETURN(run.store, Store::Open(data.ref, blobs));
  ASSIGN_OR_RETURN(run.model,
                   PlanRun(experiment, run.store, {data.train_source, data.test_source}));
  ASSIGN_OR_RETURN(const Weights weights,
                   Prefixed("model.init", StartingWeights(experiment, run.model)));
  ASSIGN_OR_RETURN(*run.submission.mutable_weights(), PutWeights(run.model, weights, blobs));
  *run.submission.mutable_store() = data.ref;
  *run.submission.mutable_experiment() = std::move(experiment);
  return run;
}

}  // namespace

absl::StatusOr<PreparedRun> PrepareRun(const ExperimentSource& source,
                                       const pb::RunOptions& options, const BlobStore& blobs) {
  ASSIGN_OR_RETURN(pb::Experiment experiment, LoadExperiment(source.file, source.overrides));
  ASSIGN_OR_RETURN(PreparedRun run,
                   Prefixed(source.file.string(), Prepare(std::move(experiment), blobs)));
  *run.submission.mutable_options() = options;
  return run;
}

}  // namespace fedflock
