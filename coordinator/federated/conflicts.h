#pragma once

#include "common/data/store.h"
#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

namespace fedflock {

// Refuses keys of a method that do not go together, or with gossip, and says why. The model's
// private tensors must be marked.
absl::Status CheckConflicts(const pb::Experiment& experiment, const pb::ModelGraph& model,
                            const Store& store);

}  // namespace fedflock
