#pragma once

#include <array>
#include <initializer_list>
#include <string>

#include "absl/time/time.h"
#include "proto/messages.pb.h"

namespace fedflock {

using Phase = pb::Activity::Phase;

// Together they fill all of a worker's time in a run.
inline constexpr std::array kWorkerPhases{pb::Activity::GATHER,   pb::Activity::TRAIN,
                                          pb::Activity::REDUCE,   pb::Activity::SERVER_STEP,
                                          pb::Activity::EVALUATE, pb::Activity::IDLE};
inline constexpr std::array kBusyPhases{pb::Activity::TRAIN, pb::Activity::SERVER_STEP,
                                        pb::Activity::EVALUATE};
// What other workers may have to wait for.
inline constexpr std::array kTrainPhases{pb::Activity::GATHER, pb::Activity::TRAIN};
// They overlap the phases above.
inline constexpr std::array kTransfers{pb::Activity::TO_DEVICE, pb::Activity::TO_HOST};

// The upper bounds, in seconds, of the histogram of transfers.
inline constexpr std::array kTransferBounds{1e-5, 3e-5, 1e-4, 3e-4, 1e-3,
                                            3e-3, 1e-2, 3e-2, 0.1,  1.0};

// Such as "server_step".
std::string PhaseName(Phase phase);

pb::Activity::Span MakeSpan(Phase phase, absl::Time begin, absl::Time end);

double SecondsIn(const pb::Activity& activity, absl::Span<const Phase> phases);

// Adds `activity` to a worker's totals.
void Accumulate(const pb::Activity& activity, pb::WorkerTotals& totals);

}  // namespace fedflock
