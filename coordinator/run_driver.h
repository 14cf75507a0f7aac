#pragma once

#include <functional>

#include "common/status.h"
#include "coordinator/rounds.h"
#include "coordinator/runs/run_folder.h"
#include "coordinator/runs/run_handle.h"

namespace fedflock {

// Short rounds are sent this far ahead of the one being committed, so that no worker waits on a
// round trip even when the coordinator competes with it for a core. Others go one at a time, so
// that a run can stop or regroup soon.
inline constexpr int64_t kRoundsAhead = 4;

// One group of workers takes a run on from the last checkpoint in `folder`. Returns whether the run
// is over. If not, it stopped at a new checkpoint, since `regroup` held or the handle was
// suspended.
absl::StatusOr<bool> DriveAttempt(const RunContext& run, RunFolder& folder, RunHandle& handle,
                                  CoordinatorMetrics& metrics,
                                  const std::function<bool()>& regroup);

}  // namespace fedflock
