#pragma once

#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

namespace fedflock {

// Fills in the defaults of the `gossip` section, and checks that its keys go together and suit the
// model and the number of nodes.
absl::Status PlanGossip(pb::Experiment& experiment, const pb::ModelGraph& model, int64_t nodes);

}  // namespace fedflock
