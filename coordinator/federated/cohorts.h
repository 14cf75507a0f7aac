#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "coordinator/federated/virtual_devices.h"

namespace fedflock {

// A client whose update is part of a round. It has rows.
struct Participant {
  int64_t client = 0;
  // With 0, all that the experiment asks for.
  int64_t steps = 0;
  // How many rounds old the model is that it starts from.
  int64_t staleness = 0;
};

struct Cohort {
  // In the order of their numbers.
  std::vector<Participant> participants;
  // Clients that were sent the model in this round, and those whose work was lost in it.
  int64_t downloads = 0;
  int64_t dropped = 0;
  // The virtual clock at the round's end.
  double end = 0;
  // In ascending order: the rounds whose starting model some client still works on.
  std::vector<int64_t> kept_rounds;
};

// Decides who takes part in each round, from the round after `RunContext::progress` on. Only
// selection by loss looks at any result, so rounds can otherwise be planned ahead.
class Cohorts {
 public:
  virtual ~Cohorts() = default;
  // It fails where the run cannot go on.
  virtual absl::StatusOr<Cohort> Next(int64_t round) = 0;
};

// A round waits for its own clients.
std::unique_ptr<Cohorts> MakeSynchronousCohorts(const RunContext& run, VirtualDevices devices);
// FedBuff: a round takes the next updates to arrive.
std::unique_ptr<Cohorts> MakeBufferedCohorts(const RunContext& run, VirtualDevices devices);

}  // namespace fedflock
