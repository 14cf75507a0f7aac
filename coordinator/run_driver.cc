#include "coordinator/run_driver.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/activity.h"
#include "coordinator/runs/checkpoint_writer.h"
#include "coordinator/stopping.h"

namespace fedflock {
namespace {

constexpr absl::Duration kShortRound = absl::Milliseconds(250);

// A suspended run waits this long for its round to end, and then gives the round up.
constexpr absl::Duration kSuspendPatience = absl::Seconds(5);

// Checkpoints come at this interval, or after each round that an interrupt might not wait for, but
// take at most one part in kTimePerCost of the time.
constexpr absl::Duration kCheckpointInterval = absl::Minutes(1);
constexpr int kTimePerCost = 100;

// What a round's `seconds` counts.
constexpr std::array kRoundPhases{pb::Activity::GATHER, pb::Activity::TRAIN, pb::Activity::REDUCE,
                                  pb::Activity::SERVER_STEP};

class Attempt {
 public:
  Attempt(const RunContext& run, std::unique_ptr<Rounds> rounds, RunFolder& folder,
          RunHandle& handle, CoordinatorMetrics& metrics)
      : run_(run),
        group_(run.group),
        folder_(folder),
        handle_(handle),
        metrics_(metrics),
        rounds_(std::move(rounds)),
        totals_(group_.size()),
        sent_(run.progress.round()),
        saved_(sent_),
        last_(standing().stop_reason().empty() ? run.experiment().rounds() : sent_) {}

  absl::StatusOr<bool> Run(const std::function<bool()>& regroup) {
    RETURN_IF_ERROR(Start());
    if (run_.submission.options().dry_run()) return true;
    RETURN_IF_ERROR(RestoreBest());
    bool stopping = false;
    for (int64_t round = sent_ + 1; round <= last_; ++round) {
      const absl::Time assigning = absl::Now();
      stopping = stopping || handle_.suspended() || regroup();
      if (!stopping) SendUpTo(round - 1 + (rounds_->NeedsEachResult() ? 1 : window_));
      if (stopping) AskForState();
      // All that was sent is committed, so the state that was just asked for is next.
      if (round > sent_) break;
      RETURN_IF_ERROR(Prefixed(absl::StrCat("round ", round), Commit(round, assigning)));
      if (state_is_owed_ || round == last_ || CheckpointIsDue()) AskForState();
      RETURN_IF_ERROR(TakeStateIfNext());
    }
    RETURN_IF_ERROR(TakeStateIfNext());
    if (sent_ == last_) RETURN_IF_ERROR(Finish());
    RETURN_IF_ERROR(WaitForWriter());
    return sent_ == last_;
  }

 private:
  const pb::Standing& standing() const { return run_.progress.standing(); }
  bool IsJudged(int64_t round) const {
    return run_.experiment().has_stop() && run_.IsEvaluated(round);
  }
  // While it holds, the workers must keep the model as it is.
  bool AwaitsVerdict() const { return sent_ > run_.progress.round() && IsJudged(sent_); }

  void SendUpTo(int64_t round) {
    const int64_t every = run_.experiment().checkpoint().every();
    while (sent_ < std::min(round, last_) && !AwaitsVerdict()) {
      dead_end_ = Prefixed(absl::StrCat("round ", sent_ + 1), rounds_->Send(sent_ + 1));
      if (dead_end_.ok()) {
        ++sent_;
      } else {
        last_ = sent_;
      }
      if (sent_ == last_ || (every > 0 && sent_ % every == 0)) AskForState();
    }
  }

  absl::Status JudgeRound(const pb::RoundMetrics& metrics) {
    const pb::Stop& stop = run_.experiment().stop();
    RETURN_IF_ERROR(Judge(stop, metrics, *run_.progress.mutable_standing()));
    if (!standing().stop_reason().empty()) last_ = metrics.round();
    if (!stop.keep_best() || standing().best_round() != metrics.round()) return absl::OkStatus();
    pb::Command command;
    command.mutable_export_model()->set_model_only(true);
    group_.SendToAll(command);
    best_.clear();
    RETURN_IF_ERROR(ReceivePieces([&](const std::string& piece) { best_ += piece; }));
    return folder_.WriteBest(best_);
  }

  // The file may be from rounds after the checkpoint, which need not end the same way again.
  absl::Status RestoreBest() {
    if (HasBestModel(run_.experiment(), run_.progress)) {
      ASSIGN_OR_RETURN(best_, folder_.checkpoints().ReadPiece(*run_.progress.pieces().rbegin()));
    }
    return folder_.WriteBest(best_);
  }

  // Those of rank 0, which each rank follows with `saved`.
  absl::Status ReceivePieces(absl::FunctionRef<void(std::string)> take) {
    for (size_t rank = 0; rank < group_.size();) {
      ASSIGN_OR_RETURN(pb::Report report, Receive(rank, absl::InfiniteDuration()));
      if (report.has_state_piece()) {
        take(std::move(*report.mutable_state_piece()));
      } else {
        RETURN_IF_ERROR(Accept(rank++, report, pb::Report::kSaved));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Start() {
    started_ = SendStart(run_, handle_.id());
    ASSIGN_OR_RETURN(const auto reports, ReceiveAll(pb::Report::kReady, absl::ZeroDuration()));
    ASSIGN_OR_RETURN(*started_.mutable_engine(), EngineOf(reports));
    if (!run_.submission.options().dry_run()) RETURN_IF_ERROR(folder_.Begin(started_));
    metrics_.SetRunWorkers(handle_.id(), group_.size());
    pb::RunEvent event;
    *event.mutable_started() = started_;
    handle_.Emit(event);
    last_commit_ = last_save_ = absl::Now();
    return absl::OkStatus();
  }

  absl::Status Commit(int64_t round, absl::Time assigning) {
    pb::Activity own;
    *own.add_spans() = MakeSpan(pb::Activity::ASSIGN, assigning, absl::Now());
    ASSIGN_OR_RETURN(const auto reports, ReceiveAll(rounds_->report_kind(), kSuspendPatience));
    const absl::Time committing = absl::Now();
    round_time_ = committing - std::exchange(last_commit_, committing);
    window_ = round_time_ < kShortRound ? kRoundsAhead : 1;

    pb::RunEvent event;
    ASSIGN_OR_RETURN(RoundSummary summary,
                     rounds_->Summarize(round, reports, absl::MakeSpan(totals_)));
    pb::RoundMetrics& metrics = *event.mutable_round();
    metrics = std::move(summary.metrics);
    if (!summary.client_lines.empty())
      RETURN_IF_ERROR(folder_.WriteClientScores(summary.client_lines));
    if (IsJudged(round)) RETURN_IF_ERROR(JudgeRound(metrics));
    run_.progress.set_round(round);
    folder_.AddActivity(round, reports);
    // A round that is played again has the same result, and has been reported.
    if (round <= folder_.rounds_written()) return absl::OkStatus();
    std::vector<double> train_seconds(reports.size());
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      train_seconds[rank] = SecondsIn(reports[rank].activity(), kTrainPhases);
      metrics.set_seconds(
          std::max(metrics.seconds(), SecondsIn(reports[rank].activity(), kRoundPhases)));
      for (const std::string& note : reports[rank].notes())
        metrics.add_notes(absl::StrCat("worker ", rank, ": ", note));
    }
    RETURN_IF_ERROR(folder_.AddRound(metrics));
    metrics_.RecordRound(handle_.id(), metrics, train_seconds);
    if (run_.submission.options().profile()) {
      *own.add_spans() = MakeSpan(pb::Activity::COMMIT, committing, absl::Now());
      *metrics.add_activities() = std::move(own);
      for (const pb::Report& report : reports) *metrics.add_activities() = report.activity();
    }
    handle_.Emit(event);
    return absl::OkStatus();
  }

  // By the clock.
  bool CheckpointIsDue() const {
    if (run_.experiment().checkpoint().has_every()) return false;
    const absl::Duration since = absl::Now() - last_save_;
    return asked_.empty() && since >= kTimePerCost * save_time_ &&
           (since >= kCheckpointInterval || round_time_ >= kSuspendPatience / 2);
  }

  // For the state after the last round that was sent. A round that is judged must be committed
  // first, so that no checkpoint names a best model that was never written.
  void AskForState() {
    state_is_owed_ = AwaitsVerdict();
    if (state_is_owed_) return;
    if (std::exchange(saved_, sent_) == sent_) return;
    pb::Command command;
    command.mutable_save();
    group_.SendToAll(command);
    asked_.push_back(sent_);
  }

  absl::Status TakeStateIfNext() {
    if (asked_.empty() || asked_.front() != run_.progress.round()) return absl::OkStatus();
    asked_.pop_front();
    const absl::Time begin = absl::Now();
    RETURN_IF_ERROR(WaitForWriter());
    writer_ = std::make_unique<CheckpointWriter>(folder_);
    RETURN_IF_ERROR(ReceivePieces([&](std::string piece) { writer_->Add(std::move(piece)); }));
    if (HasBestModel(run_.experiment(), run_.progress)) writer_->Add(best_);
    writer_->Commit(run_.progress);
    last_commit_ = last_save_ = absl::Now();
    save_time_ = last_save_ - begin;
    return absl::OkStatus();
  }

  absl::Status WaitForWriter() {
    return writer_ == nullptr ? absl::OkStatus() : std::exchange(writer_, nullptr)->Wait();
  }

  absl::Status Finish() {
    pb::Command command;
    command.mutable_export_model();
    group_.SendToAll(command);
    ASSIGN_OR_RETURN(const auto reports, ReceiveAll(pb::Report::kExported, kSuspendPatience));
    const pb::Results& results = reports[0].exported();
    // A folder that has a summary is complete.
    RETURN_IF_ERROR(WaitForWriter());
    if (!dead_end_.ok()) {
      RETURN_IF_ERROR(folder_.WriteModels(results));
      return dead_end_;
    }
    if (!standing().stop_reason().empty())
      handle_.Tell(absl::StrCat("stopping after round ", last_, ": ", standing().stop_reason()));
    return folder_.Finish(started_, results, totals_, standing());
  }

  // It gives up once the run has been suspended for `patience`.
  absl::StatusOr<pb::Report> Receive(size_t rank, absl::Duration patience) {
    if (writer_ != nullptr) RETURN_IF_ERROR(writer_->failure());
    return group_.Receive(rank,
                          [&] { return handle_.cancelled() || handle_.SuspendedFor(patience); });
  }

  absl::Status Accept(size_t rank, const pb::Report& report, pb::Report::KindCase expected) {
    if (report.kind_case() != expected)
      return absl::InternalError(absl::StrCat("worker ", rank, " sent a report out of turn"));
    Accumulate(report.activity(), totals_[rank]);
    totals_[rank].set_clients_in_flight(report.clients_in_flight());
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<pb::Report>> ReceiveAll(pb::Report::KindCase kind,
                                                     absl::Duration patience) {
    std::vector<pb::Report> reports(group_.size());
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      ASSIGN_OR_RETURN(reports[rank], Receive(rank, patience));
      RETURN_IF_ERROR(Accept(rank, reports[rank], kind));
    }
    return reports;
  }

  const RunContext& run_;
  RunGroup& group_;
  RunFolder& folder_;
  RunHandle& handle_;
  CoordinatorMetrics& metrics_;
  const std::unique_ptr<Rounds> rounds_;
  pb::RunEvent::Started started_;
  std::vector<pb::WorkerTotals> totals_;
  // The last round that was sent, and the last after which the state was asked for.
  int64_t sent_;
  int64_t saved_;
  bool state_is_owed_ = false;
  // The round that ends the run, and why, if that is a failure.
  int64_t last_;
  absl::Status dead_end_;
  // The weights of the best model, as safetensors. Empty while there is none.
  std::string best_;
  // The first round goes alone, so that all later ones are assigned by a measurement.
  int64_t window_ = 1;
  // Rounds whose state is yet to come.
  std::deque<int64_t> asked_;
  std::unique_ptr<CheckpointWriter> writer_;
  absl::Time last_commit_;
  absl::Time last_save_;
  absl::Duration round_time_;
  absl::Duration save_time_;
};

}  // namespace

absl::StatusOr<bool> DriveAttempt(const RunContext& run, RunFolder& folder, RunHandle& handle,
                                  CoordinatorMetrics& metrics,
                                  const std::function<bool()>& regroup) {
  ASSIGN_OR_RETURN(auto rounds, run.experiment().has_gossip() ? MakeGossipRounds(run)
                                                              : MakeFederatedRounds(run));
  return Attempt(run, std::move(rounds), folder, handle, metrics).Run(regroup);
}

}  // namespace fedflock
