#include "coordinator/run_driver.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/activity.h"

namespace fedflock {
namespace {

// Rounds sent ahead of the one being committed, so that no worker waits on a round trip even when
// the coordinator competes with it for a core.
constexpr int64_t kRoundsAhead = 4;

// What a round's `seconds` counts.
constexpr std::array kRoundPhases{pb::Activity::GATHER, pb::Activity::TRAIN, pb::Activity::REDUCE,
                                  pb::Activity::SERVER_STEP};

class RunDriver {
 public:
  explicit RunDriver(const RunContext& run)
      : run_(run),
        group_(run.group),
        rounds_(run.experiment().has_gossip() ? MakeGossipRounds(run) : MakeFederatedRounds(run)),
        totals_(group_.size()) {}

  absl::StatusOr<pb::RunEvent::Started> Start() {
    pb::RunEvent::Started started;
    started.set_start_nanos(absl::ToUnixNanos(absl::Now()));
    pb::Command command;
    pb::Command::Start& start = *command.mutable_start();
    *start.mutable_submission() = run_.submission;
    *start.mutable_model() = run_.model;
    for (const auto& worker : group_.workers()) {
      start.add_peers(worker->peer_address());
      start.add_devices(worker->info().device_identity());
      start.add_threads(worker->info().threads());
      *started.add_workers() = worker->info();
    }
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      start.set_rank(static_cast<int>(rank));
      group_.Send(rank, command);
    }
    ASSIGN_OR_RETURN(const auto reports, ReceiveAll(pb::Report::kReady));
    *started.mutable_engine() = reports[0].ready();
    return started;
  }

  // Rounds must be committed in order.
  absl::StatusOr<pb::RoundMetrics> Commit(int64_t round) {
    const absl::Time assigning = absl::Now();
    // The first round goes alone, so that all later ones are assigned by a measurement.
    const int64_t window = round == 1 && group_.size() > 1 ? 1 : kRoundsAhead;
    while (sent_ < std::min(round - 1 + window, run_.experiment().rounds())) rounds_->Send(++sent_);

    pb::Activity own;
    *own.add_spans() = MakeSpan(pb::Activity::ASSIGN, assigning, absl::Now());
    ASSIGN_OR_RETURN(const auto reports, ReceiveAll(rounds_->report_kind()));
    const absl::Time committing = absl::Now();
    ASSIGN_OR_RETURN(pb::RoundMetrics metrics,
                     rounds_->Summarize(round, reports, absl::MakeSpan(totals_)));
    metrics.set_round(round);
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      metrics.set_seconds(
          std::max(metrics.seconds(), SecondsIn(reports[rank].activity(), kRoundPhases)));
      for (const std::string& note : reports[rank].notes())
        metrics.add_notes(absl::StrCat("worker ", rank, ": ", note));
    }
    if (run_.submission.options().profile()) {
      *own.add_spans() = MakeSpan(pb::Activity::COMMIT, committing, absl::Now());
      *metrics.add_activities() = std::move(own);
      for (const pb::Report& report : reports) *metrics.add_activities() = report.activity();
    }
    return metrics;
  }

  absl::StatusOr<pb::RunEvent::Finished> Finish() {
    pb::Command command;
    command.mutable_export_model();
    for (size_t rank = 0; rank < group_.size(); ++rank) group_.Send(rank, command);
    ASSIGN_OR_RETURN(const auto reports, ReceiveAll(pb::Report::kExported));
    pb::RunEvent::Finished finished;
    *finished.mutable_results() = reports[0].exported();
    finished.mutable_workers()->Assign(totals_.begin(), totals_.end());
    return finished;
  }

 private:
  absl::StatusOr<std::vector<pb::Report>> ReceiveAll(pb::Report::KindCase kind) {
    std::vector<pb::Report> reports(group_.size());
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      ASSIGN_OR_RETURN(reports[rank], group_.Receive(rank, kind));
      Accumulate(reports[rank].activity(), totals_[rank]);
      totals_[rank].set_clients_in_flight(reports[rank].clients_in_flight());
    }
    return reports;
  }

  const RunContext& run_;
  RunGroup& group_;
  const std::unique_ptr<Rounds> rounds_;
  int64_t sent_ = 0;
  std::vector<pb::WorkerTotals> totals_;
};

}  // namespace

absl::Status DriveRun(const RunContext& run, absl::FunctionRef<void(const pb::RunEvent&)> emit) {
  RunDriver driver(run);
  pb::RunEvent event;
  ASSIGN_OR_RETURN(*event.mutable_started(), driver.Start());
  emit(event);
  if (run.submission.options().dry_run()) return absl::OkStatus();
  for (int64_t round = 1; round <= run.experiment().rounds(); ++round) {
    ASSIGN_OR_RETURN(*event.mutable_round(),
                     Prefixed(absl::StrCat("round ", round), driver.Commit(round)));
    emit(event);
  }
  ASSIGN_OR_RETURN(*event.mutable_finished(), driver.Finish());
  emit(event);
  return absl::OkStatus();
}

}  // namespace fedflock
