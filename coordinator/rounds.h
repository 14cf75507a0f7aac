#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/types/span.h"
#include "common/data/store.h"
#include "common/status.h"
#include "coordinator/run_group.h"
#include "proto/checkpoint.pb.h"
#include "proto/runs.pb.h"

namespace fedflock {

// A planned run. All of it must outlive whatever is made from it.
struct RunContext {
  const pb::Submission& submission;
  const pb::ModelGraph& model;
  const Store& store;
  const BlobStore& blobs;
  RunGroup& group;
  // The checkpoint that the attempt started from, brought up to the last round that was summarised.
  pb::Checkpoint& progress;

  const pb::Experiment& experiment() const { return submission.experiment(); }
  bool IsEvaluated(int64_t round) const {
    const int64_t every = experiment().evaluation().every();
    return every > 0 && (round % every == 0 || round == experiment().rounds());
  }
};

// Has each worker take on run number `id`. The result lacks the engine, which they report.
pb::RunEvent::Started SendStart(const RunContext& run, int64_t id);

// From the workers' first reports, which must name the same one.
absl::StatusOr<pb::EngineInfo> EngineOf(absl::Span<const pb::Report> reports);

struct RoundSummary {
  pb::RoundMetrics metrics;
  // Where single clients were scored: a line of JSON for each.
  std::string client_lines;
};

// The coordinator's part in the rounds of one kind of run. Rounds are sent in order, some way ahead
// of being summarised in order.
class Rounds {
 public:
  virtual ~Rounds() = default;

  // Whether no round can be sent before the last is summarised.
  virtual bool NeedsEachResult() const { return false; }
  // Gives each worker its command. It fails, and sends nothing, where the run cannot go on.
  virtual absl::Status Send(int64_t round) = 0;

  virtual pb::Report::KindCase report_kind() const = 0;
  // From each rank's report. It also counts the rank's clients in `totals`.
  virtual absl::StatusOr<RoundSummary> Summarize(int64_t round,
                                                 absl::Span<const pb::Report> reports,
                                                 absl::Span<pb::WorkerTotals> totals) = 0;
};

absl::StatusOr<std::unique_ptr<Rounds>> MakeFederatedRounds(const RunContext& run);
std::unique_ptr<Rounds> MakeGossipRounds(const RunContext& run);

}  // namespace fedflock
