#include "coordinator/federated_run.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/activity.h"
#include "common/experiment/experiment.h"
#include "common/model/graph.h"
#include "common/protocol.h"
#include "coordinator/scheduling.h"

namespace fedflock {
namespace {

// Rounds sent ahead of the one being committed, so that no worker waits on a round trip even when
// the coordinator competes with it for a core.
constexpr size_t kRoundsAhead = 4;

// What a round's `seconds` counts.
constexpr std::array kRoundPhases{pb::Activity::GATHER, pb::Activity::TRAIN, pb::Activity::REDUCE,
                                  pb::Activity::SERVER_STEP};

using Shares = std::vector<std::vector<int64_t>>;

std::vector<int> ThreadsOf(const RunGroup& group) {
  std::vector<int> threads;
  for (const auto& worker : group.workers()) threads.push_back(worker->info().threads());
  return threads;
}

class FederatedRun {
 public:
  FederatedRun(const pb::Submission& submission, const pb::ModelGraph& model, const Store& store,
               RunGroup& group)
      : submission_(submission),
        experiment_(submission.experiment()),
        model_(model),
        store_(store),
        group_(group),
        scheduler_(ThreadsOf(group)),
        totals_(group.size()) {}

  absl::StatusOr<pb::RunEvent::Started> Start() {
    pb::RunEvent::Started started;
    started.set_start_nanos(absl::ToUnixNanos(absl::Now()));
    pb::Command command;
    pb::Command::Start& start = *command.mutable_start();
    *start.mutable_submission() = submission_;
    *start.mutable_model() = model_;
    for (const auto& worker : group_.workers()) {
      start.add_peers(worker->peer_address());
      start.add_devices(worker->info().device_identity());
      *started.add_workers() = worker->info();
    }
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      start.set_rank(static_cast<int>(rank));
      group_.Send(rank, command);
    }
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      ASSIGN_OR_RETURN(const pb::Report report, group_.Receive(rank, pb::Report::kReady));
      Accumulate(report.activity(), totals_[rank]);
      if (rank == 0) *started.mutable_engine() = report.ready();
    }
    return started;
  }

  // Rounds must be committed in order.
  absl::StatusOr<pb::RoundMetrics> Commit(int64_t round) {
    const absl::Time assigning = absl::Now();
    // The first round goes alone, so that all later ones are assigned by a measurement.
    const size_t window = round == 1 && group_.size() > 1 ? 1 : kRoundsAhead;
    while (in_flight_.size() < window && round + std::ssize(in_flight_) <= experiment_.rounds()) {
      in_flight_.push_back(SendRound(round + std::ssize(in_flight_)));
    }
    const Shares shares = std::move(in_flight_.front());
    in_flight_.pop_front();

    pb::Activity own;
    *own.add_spans() = MakeSpan(pb::Activity::ASSIGN, assigning, absl::Now());
    std::vector<pb::Report> reports;
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      ASSIGN_OR_RETURN(reports.emplace_back(), group_.Receive(rank, pb::Report::kRound));
      const pb::Report::Round& report = reports[rank].round();
      if (report.losses_size() != std::ssize(shares[rank]) ||
          report.checksum() != reports[0].round().checksum()) {
        return absl::InternalError(
            absl::StrCat("worker ", rank, " disagrees with worker 0 about the model"));
      }
      Measure(rank, shares[rank], reports[rank]);
    }
    const absl::Time committing = absl::Now();
    pb::RoundMetrics metrics = Summarize(round, shares, reports);
    if (submission_.options().profile()) {
      *own.add_spans() = MakeSpan(pb::Activity::COMMIT, committing, absl::Now());
      *metrics.add_activities() = std::move(own);
      for (const pb::Report& report : reports) *metrics.add_activities() = report.activity();
    }
    if (metrics.clients() == 0 && metrics.diverged_clients_size() > 0) {
      return absl::AbortedError(absl::StrCat(
          "all ", metrics.diverged_clients_size(),
          " clients diverged: their updates are not "
          "finite. Lower `client.optimizer.lr`, or scale the data with `data.standardize`"));
    }
    return metrics;
  }

  absl::StatusOr<pb::RunEvent::Finished> Finish() {
    pb::Command command;
    command.mutable_export_model();
    group_.Send(0, command);
    ASSIGN_OR_RETURN(const pb::Report report, group_.Receive(0, pb::Report::kExported));
    Accumulate(report.activity(), totals_[0]);
    pb::RunEvent::Finished finished;
    finished.set_weights(report.exported());
    finished.mutable_workers()->Assign(totals_.begin(), totals_.end());
    return finished;
  }

 private:
  bool Evaluates(int64_t round) const {
    const int64_t every = experiment_.evaluation().every();
    return every > 0 && !store_.test_rows().empty() &&
           (round % every == 0 || round == experiment_.rounds());
  }

  Shares SendRound(int64_t round) {
    const pb::Federated& federated = experiment_.federated();
    std::vector<int64_t> cohort = SampleCohort(
        experiment_.seed(), round, store_.clients(),
        federated.clients_per_round() == kWord ? store_.clients() : federated.clients_per_round());
    std::erase_if(cohort, [&](int64_t client) { return store_.ClientSize(client) == 0; });
    int64_t weight = 0;
    for (const int64_t client : cohort)
      weight += ClientWeight(federated, store_.ClientSize(client));

    Shares shares =
        scheduler_.Assign(cohort, [&](int64_t client) { return store_.ClientSize(client); });
    const std::vector<int64_t> test_bounds = scheduler_.Split(
        Evaluates(round) ? CeilDiv(std::ssize(store_.test_rows()), kTestBatchRows) : 0);
    for (size_t rank = 0; rank < group_.size(); ++rank) {
      pb::Command command;
      pb::Command::Round& plan = *command.mutable_round();
      plan.set_round(round);
      plan.mutable_clients()->Assign(shares[rank].begin(), shares[rank].end());
      plan.set_planned_weight(weight);
      plan.set_client_lr_factor(ScheduleFactor(experiment_.client().lr_schedule(), round));
      plan.set_server_lr_factor(ScheduleFactor(federated.server_lr_schedule(), round));
      plan.set_first_test_batch(test_bounds[rank]);
      plan.set_end_test_batch(test_bounds[rank + 1]);
      group_.Send(rank, std::move(command));
    }
    return shares;
  }

  void Measure(size_t rank, absl::Span<const int64_t> share, const pb::Report& report) {
    int64_t rows = 0;
    for (const int64_t client : share) rows += store_.ClientSize(client);
    scheduler_.Measure(rank, std::ssize(share), rows,
                       SecondsIn(report.activity(), {pb::Activity::GATHER, pb::Activity::TRAIN}));
    pb::WorkerTotals& total = totals_[rank];
    total.set_clients(total.clients() + std::ssize(share));
    total.set_clients_in_flight(report.round().clients_in_flight());
    Accumulate(report.activity(), total);
  }

  // Sums are taken in the order of clients and of test batches, whoever computed the terms.
  pb::RoundMetrics Summarize(int64_t round, const Shares& shares,
                             absl::Span<const pb::Report> reports) const {
    pb::RoundMetrics metrics;
    metrics.set_round(round);
    std::vector<std::pair<int64_t, double>> losses;
    double test_loss = 0;
    double test_correct = 0;
    auto& diverged = *metrics.mutable_diverged_clients();
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      const pb::Report::Round& report = reports[rank].round();
      for (int i = 0; i < report.losses_size(); ++i)
        losses.emplace_back(shares[rank][i], report.losses(i));
      diverged.MergeFrom(report.diverged_clients());
      test_loss =
          std::accumulate(report.test_losses().begin(), report.test_losses().end(), test_loss);
      test_correct =
          std::accumulate(report.test_correct().begin(), report.test_correct().end(), test_correct);
      metrics.set_seconds(
          std::max(metrics.seconds(), SecondsIn(reports[rank].activity(), kRoundPhases)));
      metrics.set_skipped_steps(metrics.skipped_steps() + report.skipped_steps());
      for (const std::string& note : report.notes())
        metrics.add_notes(absl::StrCat("worker ", rank, ": ", note));
    }
    std::ranges::sort(diverged);
    std::ranges::sort(losses, {}, &std::pair<int64_t, double>::first);
    double train_loss = 0;
    for (const auto& [client, loss] : losses) {
      if (std::ranges::binary_search(diverged, client)) continue;
      train_loss += loss;
      metrics.set_examples(metrics.examples() +
                           store_.ClientSize(client) * LocalEpochs(experiment_));
    }
    metrics.set_clients(std::ssize(losses) - diverged.size());
    metrics.set_train_loss(train_loss / static_cast<double>(metrics.examples()));
    metrics.set_bytes_sent(2 * StateBytes(model_) * std::ssize(losses));
    if (Evaluates(round)) {
      const auto rows = static_cast<double>(store_.test_rows().size());
      metrics.set_test_loss(test_loss / rows);
      metrics.set_test_accuracy(experiment_.model().loss() == pb::Model::mse ? NAN
                                                                             : test_correct / rows);
    }
    return metrics;
  }

  const pb::Submission& submission_;
  const pb::Experiment& experiment_;
  const pb::ModelGraph& model_;
  const Store& store_;
  RunGroup& group_;
  Scheduler scheduler_;
  std::deque<Shares> in_flight_;
  std::vector<pb::WorkerTotals> totals_;
};

}  // namespace

absl::Status DriveFederatedRun(const pb::Submission& submission, const pb::ModelGraph& model,
                               const Store& store, RunGroup& group,
                               absl::FunctionRef<void(const pb::RunEvent&)> emit) {
  FederatedRun run(submission, model, store, group);
  pb::RunEvent event;
  ASSIGN_OR_RETURN(*event.mutable_started(), run.Start());
  emit(event);
  if (submission.options().dry_run()) return absl::OkStatus();
  for (int64_t round = 1; round <= submission.experiment().rounds(); ++round) {
    ASSIGN_OR_RETURN(*event.mutable_round(),
                     Prefixed(absl::StrCat("round ", round), run.Commit(round)));
    emit(event);
  }
  ASSIGN_OR_RETURN(*event.mutable_finished(), run.Finish());
  emit(event);
  return absl::OkStatus();
}

}  // namespace fedflock
