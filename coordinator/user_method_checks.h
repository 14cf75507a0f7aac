#pragma once

#include "common/data/store.h"
#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

namespace fedflock {

// Whether the model's `method` is sound, and suits the model, the data and the other keys.
absl::Status CheckUserMethod(const pb::Experiment& experiment, const pb::ModelGraph& model,
                             const Store& store);

}  // namespace fedflock
