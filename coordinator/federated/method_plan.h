#pragma once

#include "common/data/store.h"
#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

namespace fedflock {

// Fills in the defaults of a federated experiment that depend on its other keys or on the data,
// marks the model's private tensors, and refuses what makes no sense. Doing so again changes
// nothing.
absl::Status PlanFederated(pb::Experiment& experiment, pb::ModelGraph& model, const Store& store);

}  // namespace fedflock
