#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/status.h"
#include "coordinator/federated/accountant.h"
#include "proto/experiment.pb.h"

namespace fedflock {

// The clients of a round under `privacy`, in ascending order: each is there with the same chance.
std::vector<int64_t> PoissonCohort(const pb::Experiment& experiment, int64_t clients,
                                   int64_t round);

// The epsilon that a run has spent. It follows from the experiment alone, so it needs no
// checkpoint.
class PrivacyLedger {
 public:
  // `experiment` must outlive it.
  PrivacyLedger(const pb::Experiment& experiment, int64_t clients);

  // `round` must never fall.
  double EpsilonAfter(int64_t round);
  // The rounds that count against any one client, of the first `round`.
  int64_t Exposures(int64_t round);

 private:
  const pb::Experiment& experiment_;
  const int64_t clients_;
  const Accountant accountant_;
  // For local noise: how often each client was drawn in the rounds so far.
  absl::flat_hash_map<int64_t, int64_t> draws_;
  int64_t rounds_counted_ = 0;
  int64_t most_draws_ = 0;
};

// Sets the noise multiplier from any target epsilon, or checks one that is given against it.
absl::Status CompleteNoise(pb::Experiment& experiment, int64_t clients);

}  // namespace fedflock
