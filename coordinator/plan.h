#pragma once

#include <string>

#include "common/data/store.h"
#include "common/status.h"
#include "proto/messages.pb.h"

namespace fedflock {

// What messages call the files that hold the labels.
struct LabelSources {
  std::string train = "the training set";
  std::string test = "the test set";
};

// Fills in the defaults of `experiment` that depend on the data, builds its model, and checks that
// the model, the loss and the cohort or the graph fit the data.
absl::StatusOr<pb::ModelGraph> PlanRun(pb::Experiment& experiment, const Store& store,
                                       const LabelSources& sources = {});

struct PlannedRun {
  pb::Submission submission;
  Store store;
  pb::ModelGraph model;
};

// Holds any program's submission to the rules of an experiment file, and plans it. It opens only
// blobs.
absl::StatusOr<PlannedRun> PlanSubmission(pb::Submission submission, const BlobStore& blobs);

}  // namespace fedflock
