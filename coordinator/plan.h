#pragma once

#include <string>

#include "common/data/store.h"
#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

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

}  // namespace fedflock
