#pragma once

#include "common/data/store.h"
#include "common/status.h"
#include "proto/checkpoint.pb.h"
#include "proto/graph.pb.h"
#include "proto/messages.pb.h"

// An experiment's `stop` section.
namespace fedflock {

// Whether the run's evaluations will give the figure that it watches.
absl::Status CheckStop(const pb::Experiment& experiment, const pb::ModelGraph& model,
                       const Store& store);

// Whether the checkpoint's last piece is the best model's weights, and no part of the workers'
// state.
inline bool HasBestModel(const pb::Experiment& experiment, const pb::Checkpoint& checkpoint) {
  return experiment.stop().keep_best() && checkpoint.standing().best_round() > 0;
}

// Brings `standing` up to an evaluated round. It fails if the round lacks the figure.
absl::Status Judge(const pb::Stop& stop, const pb::RoundMetrics& round, pb::Standing& standing);

}  // namespace fedflock
