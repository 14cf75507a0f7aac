#pragma once

#include <functional>

#include "coordinator/rounds.h"
#include "coordinator/runs/run_handle.h"

namespace fedflock {

// As `DriveAttempt`, for a run whose caller decides each step. It is over when the caller leaves.
// The round of `RunContext::progress` counts the requests that it answers.
absl::StatusOr<bool> AnswerRequests(const RunContext& run, RunHandle& handle,
                                    const std::function<bool()>& regroup);

}  // namespace fedflock
