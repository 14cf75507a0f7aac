#pragma once

#include "common/data/store.h"
#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

namespace fedflock {

struct Conflict {
  bool found;
  std::string key;
  std::string_view reason;
};

// Fails for the first that is found. `what` is what the keys do not go with.
absl::Status Refuse(std::string_view what, std::initializer_list<Conflict> conflicts);

// Whether the server only takes the update from the model.
bool HasPlainServer(const pb::Federated& federated);

// For a planned run that `RunOptions::driven` hands to a caller.
absl::Status CheckDriven(const pb::Experiment& experiment, const pb::ModelGraph& model);

// Refuses keys of a method that do not go together, or with gossip, and says why. The model's
// private tensors must be marked.
absl::Status CheckConflicts(const pb::Experiment& experiment, const pb::ModelGraph& model,
                            const Store& store);

}  // namespace fedflock
