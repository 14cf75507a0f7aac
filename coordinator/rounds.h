#pragma once

#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "common/data/store.h"
#include "common/status.h"
#include "coordinator/run_group.h"
#include "proto/checkpoint.pb.h"
#include "proto/messages.pb.h"

namespace fedflock {

// A planned run. All of it must outlive whatever is made from it.
struct RunContext {
  const pb::Submission& submission;
  const pb::ModelGraph& model;
  const Store& store;
  RunGroup& group;
  // The checkpoint that the attempt started from, brought up to the last round that was summarised.
  pb::Checkpoint& progress;

  const pb::Experiment& experiment() const { return submission.experiment(); }
  bool IsEvaluated(int64_t round) const {
    const int64_t every = experiment().evaluation().every();
    return every > 0 && (round % every == 0 || round == experiment().rounds());
  }
};

// The coordinator's part in the rounds of one kind of run. Rounds are sent in order, some way ahead
// of being summarised in order.
class Rounds {
 public:
  virtual ~Rounds() = default;

  // Gives each worker its command.
  virtual void Send(int64_t round) = 0;

  virtual pb::Report::KindCase report_kind() const = 0;
  // From each rank's report. It also counts the rank's clients in `totals`.
  virtual absl::StatusOr<pb::RoundMetrics> Summarize(int64_t round,
                                                     absl::Span<const pb::Report> reports,
                                                     absl::Span<pb::WorkerTotals> totals) = 0;
};

std::unique_ptr<Rounds> MakeFederatedRounds(const RunContext& run);
std::unique_ptr<Rounds> MakeGossipRounds(const RunContext& run);

}  // namespace fedflock
