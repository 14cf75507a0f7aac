#pragma once

#include <string>

#include "common/data/store.h"
#include "common/status.h"
#include "coordinator/label_checks.h"
#include "proto/messages.pb.h"

namespace fedflock {

// Fills in the defaults of `experiment` that depend on the data, builds its model, and checks that
// the model, the loss and the cohort or the graph fit the data. `exported` is what was read from
// any `model.file` and any `method`. Frozen tensors are marked, but not yet set aside.
absl::StatusOr<pb::ModelGraph> PlanRun(pb::Experiment& experiment, const Store& store,
                                       const pb::ModelGraph& exported,
                                       const LabelSources& sources = {});

struct PlannedRun {
  pb::Submission submission;
  Store store;
  pb::ModelGraph model;
  // As `ExportedModel::source_hash`.
  std::string model_source;
};

// These return the hashes for `Submission::method` and `Submission::exported_model`.
absl::StatusOr<std::string> PutUserMethod(const pb::UserMethod& method, const BlobStore& blobs);
absl::StatusOr<std::string> PutExportedModel(const pb::ModelGraph& graph, std::string_view source,
                                             const BlobStore& blobs);

// Holds any program's submission to the rules of an experiment file, and plans it. It opens only
// blobs.
absl::StatusOr<PlannedRun> PlanSubmission(pb::Submission submission, const BlobStore& blobs);

}  // namespace fedflock
