#pragma once

#include "absl/functional/function_ref.h"
#include "common/data/store.h"
#include "common/status.h"
#include "coordinator/run_group.h"
#include "proto/messages.pb.h"

namespace fedflock {

// Drives a planned run on `group` from its start to its final model, and calls `emit` at each step.
absl::Status DriveFederatedRun(const pb::Submission& submission, const pb::ModelGraph& model,
                               const Store& store, RunGroup& group,
                               absl::FunctionRef<void(const pb::RunEvent&)> emit);

}  // namespace fedflock
