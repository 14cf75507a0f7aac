#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "proto/experiment.pb.h"

// What the coordinator and the workers must agree on, beyond the messages.
namespace fedflock {

// The test set is scored in batches of this many rows, whoever scores them, so that the figures do
// not depend on the number of workers.
inline constexpr int64_t kTestBatchRows = 128;

// The longest wait for another process to finish its part of a round. A dead or frozen one is
// noticed much sooner, by its connection.
inline constexpr absl::Duration kRoundTimeout = absl::Hours(24);

inline int64_t ClientWeight(const pb::Federated& federated, int64_t rows) {
  return federated.weighting() == pb::Federated::uniform && rows > 0 ? 1 : rows;
}

// Passes over a client's rows in a round.
inline int64_t LocalEpochs(const pb::Experiment& experiment) {
  return experiment.federated().algorithm().has_fedsgd() ? 1 : experiment.client().epochs();
}

}  // namespace fedflock
