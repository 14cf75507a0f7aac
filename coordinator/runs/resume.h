#pragma once

#include "coordinator/plan.h"
#include "proto/checkpoint.pb.h"

namespace fedflock {

// A checkpoint of round 0, which says what the run is.
pb::Checkpoint DescribeRun(const PlannedRun& run);

// Fails, and lists the changes, unless `now` is the run of `saved` with at least as many rounds.
// Files may have moved, and checkpoints may come at another interval.
absl::Status CheckResumable(const pb::Checkpoint& saved, const pb::Checkpoint& now);

}  // namespace fedflock
