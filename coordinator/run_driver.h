#pragma once

#include "absl/functional/function_ref.h"
#include "common/status.h"
#include "coordinator/rounds.h"
#include "proto/messages.pb.h"

namespace fedflock {

// Drives a run from its start to its results, and calls `emit` at each step.
absl::Status DriveRun(const RunContext& run, absl::FunctionRef<void(const pb::RunEvent&)> emit);

}  // namespace fedflock
