#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "common/activity.h"
#include "common/experiment/experiment.h"
#include "common/figures.h"
#include "common/protocol.h"
#include "coordinator/federated/cohorts.h"
#include "coordinator/federated/privacy.h"
#include "coordinator/federated/scoreboard.h"
#include "coordinator/rounds.h"
#include "coordinator/scheduling.h"

namespace fedflock {
namespace {

using Shares = std::vector<std::vector<int64_t>>;

// A round that was sent and is not yet summarised.
struct SentRound {
  Cohort cohort;
  // For each rank: the places in the cohort that it trains, and the clients that it scores.
  Shares places;
  Shares scored;
};

class FederatedRounds final : public Rounds {
 public:
  FederatedRounds(const RunContext& run, VirtualDevices devices)
      : run_(run),
        experiment_(run.experiment()),
        federated_(experiment_.federated()),
        store_(run.store),
        cohorts_((federated_.algorithm().has_fedbuff()
                      ? MakeBufferedCohorts
                      : MakeSynchronousCohorts)(run, std::move(devices))),
        scoreboard_(run),
        scheduler_(run.group.threads()) {
    if (experiment_.has_privacy()) ledger_.emplace(experiment_, store_.clients());
    if (ClientStates(federated_, run.model) == 0 || run.group.size() == 1) return;
    holders_.assign(store_.clients(), Scheduler::kNobody);
    // As the workers divide a checkpoint.
    for (size_t client = 0; run.progress.round() > 0 && client < holders_.size(); ++client)
      holders_[client] = static_cast<int>(client % run.group.size());
  }

  bool NeedsEachResult() const override { return federated_.selection().has_loss(); }

  absl::Status Send(int64_t round) override {
    SentRound sent;
    ASSIGN_OR_RETURN(sent.cohort, cohorts_->Next(round));
    const std::vector<Participant>& participants = sent.cohort.participants;
    sent.places = scheduler_.Assign(std::ssize(participants), [&](int64_t place) {
      const Participant& participant = participants[place];
      return Scheduler::Task{WorkOf(participant).examples, HolderOf(participant.client)};
    });
    const pb::Command::Round common = CommonPlan(round, sent);
    sent.scored = run_.IsEvaluated(round) ? DivideScoredClients() : Shares(sent.places.size());
    const std::vector<int64_t> test_bounds =
        scheduler_.Split(run_.IsEvaluated(round) ? scoreboard_.batches() : 0);
    for (size_t rank = 0; rank < sent.places.size(); ++rank) {
      pb::Command command;
      pb::Command::Round& plan = *command.mutable_round();
      plan = common;
      for (const int64_t place : sent.places[rank]) {
        plan.add_clients(participants[place].client);
        if (experiment_.devices().partial_work()) plan.add_steps(participants[place].steps);
        if (federated_.algorithm().has_fedbuff()) plan.add_staleness(participants[place].staleness);
        if (gathers_updates_) plan.add_places(place);
      }
      plan.mutable_scored_clients()->Assign(sent.scored[rank].begin(), sent.scored[rank].end());
      plan.set_first_test_batch(test_bounds[rank]);
      plan.set_end_test_batch(test_bounds[rank + 1]);
      run_.group.Send(rank, std::move(command));
    }
    in_flight_.push_back(std::move(sent));
    return absl::OkStatus();
  }

  pb::Report::KindCase report_kind() const override { return pb::Report::kRound; }

  absl::StatusOr<RoundSummary> Summarize(int64_t round, absl::Span<const pb::Report> reports,
                                         absl::Span<pb::WorkerTotals> totals) override {
    const SentRound sent = std::move(in_flight_.front());
    in_flight_.pop_front();
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      const pb::Report::Round& report = reports[rank].round();
      if (report.losses_size() != std::ssize(sent.places[rank]) ||
          report.checksum() != reports[0].round().checksum()) {
        return absl::InternalError(
            absl::StrCat("worker ", rank, " disagrees with worker 0 about the model"));
      }
      Measure(rank, sent, reports[rank]);
      totals[rank].set_clients(totals[rank].clients() + report.losses_size());
    }
    RoundSummary summary{SumTraining(sent, reports)};
    pb::RoundMetrics& metrics = summary.metrics;
    metrics.set_round(round);
    RETURN_IF_ERROR(CheckDivergence(metrics));
    AddConditions(sent.cohort, reports, metrics);
    if (!run_.IsEvaluated(round)) return summary;
    scoreboard_.AddGlobal(reports, metrics);
    if (!scoreboard_.clients().empty()) {
      ASSIGN_OR_RETURN(summary.client_lines, scoreboard_.AddClients(sent.scored, reports, metrics));
    }
    return summary;
  }

 private:
  LocalWork WorkOf(const Participant& participant) const {
    return LocalWorkOf(experiment_, store_.ClientSize(participant.client), participant.steps);
  }
  int HolderOf(int64_t client) const {
    return holders_.empty() ? Scheduler::kNobody : holders_[client];
  }

  // A round may have just one update, and one bad client must not end the run.
  absl::Status CheckDivergence(const pb::RoundMetrics& metrics) {
    constexpr int64_t kLeastEvidence = 3;
    const int64_t in_a_row =
        metrics.clients() > 0 ? 0
                              : run_.progress.dropped_in_a_row() + metrics.diverged_clients_size();
    run_.progress.set_dropped_in_a_row(in_a_row);
    if (in_a_row == 0) return absl::OkStatus();
    const int64_t enough = std::max(UpdatesPerRound(experiment_, store_.clients()), kLeastEvidence);
    if (in_a_row < std::min(enough, ClientsWithRows(store_))) return absl::OkStatus();
    return absl::AbortedError(
        absl::StrCat("all ", in_a_row,
                     " clients diverged: their updates are not finite. Lower "
                     "`client.optimizer.lr`, or scale the data with `data.standardize`"));
  }

  // What all ranks are told. The clients' state follows them to their ranks.
  pb::Command::Round CommonPlan(int64_t round, const SentRound& sent) {
    pb::Command::Round plan;
    plan.set_round(round);
    plan.set_client_lr_factor(ScheduleFactor(experiment_.client().lr_schedule(), round));
    plan.set_server_lr_factor(ScheduleFactor(federated_.server_lr_schedule(), round));
    plan.set_cohort_size(std::ssize(sent.cohort.participants));
    plan.mutable_kept_rounds()->Assign(sent.cohort.kept_rounds.begin(),
                                       sent.cohort.kept_rounds.end());
    for (int rank = 0; rank < std::ssize(sent.places); ++rank) {
      for (const int64_t place : sent.places[rank]) {
        const int64_t client = sent.cohort.participants[place].client;
        plan.set_planned_weight(plan.planned_weight() +
                                ClientWeight(federated_, store_.ClientSize(client)));
        const int holder = holders_.empty() ? rank : std::exchange(holders_[client], rank);
        if (holder == rank || holder == Scheduler::kNobody) continue;
        pb::Command::Round::Move& move = *plan.add_moves();
        move.set_client(client);
        move.set_from(holder);
        move.set_to(rank);
      }
    }
    return plan;
  }

  Shares DivideScoredClients() const {
    const std::vector<int64_t>& clients = scoreboard_.clients();
    const std::vector<int64_t> bounds = scheduler_.Split(std::ssize(clients));
    Shares shares(run_.group.size());
    for (size_t rank = 0; rank < shares.size(); ++rank) {
      for (int64_t i = bounds[rank]; i < bounds[rank + 1]; ++i) {
        const int holder = HolderOf(clients[i]);
        shares[holder == Scheduler::kNobody ? rank : holder].push_back(clients[i]);
      }
    }
    return shares;
  }

  void Measure(size_t rank, const SentRound& sent, const pb::Report& report) {
    int64_t rows = 0;
    for (const int64_t place : sent.places[rank])
      rows += WorkOf(sent.cohort.participants[place]).examples;
    scheduler_.Measure(rank, std::ssize(sent.places[rank]), rows,
                       SecondsIn(report.activity(), kTrainPhases));
  }

  // Losses are summed in the order of clients, whoever computed the terms.
  pb::RoundMetrics SumTraining(const SentRound& sent, absl::Span<const pb::Report> reports) {
    const std::vector<Participant>& participants = sent.cohort.participants;
    pb::RoundMetrics metrics;
    std::vector<double> losses(participants.size());
    auto& diverged = *metrics.mutable_diverged_clients();
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      const pb::Report::Round& report = reports[rank].round();
      for (int i = 0; i < report.losses_size(); ++i)
        losses[sent.places[rank][i]] = report.losses(i);
      diverged.MergeFrom(report.diverged_clients());
      metrics.set_skipped_steps(metrics.skipped_steps() + report.skipped_steps());
    }
    std::ranges::sort(diverged);
    double train_loss = 0;
    for (size_t place = 0; place < participants.size(); ++place) {
      const int64_t client = participants[place].client;
      const int64_t examples =
          std::ranges::binary_search(diverged, client) ? 0 : WorkOf(participants[place]).examples;
      // A client that diverged goes to the back, or it would be chosen for ever.
      const double mean = losses[place] / static_cast<double>(examples);
      if (NeedsEachResult())
        (*run_.progress.mutable_client_losses())[client] = std::isfinite(mean) ? mean : -INFINITY;
      train_loss += examples > 0 ? losses[place] : 0;
      metrics.set_examples(metrics.examples() + examples);
    }
    metrics.set_clients(std::ssize(participants) - diverged.size());
    metrics.set_train_loss(train_loss / static_cast<double>(metrics.examples()));
    metrics.set_bytes_sent(trip_.down * sent.cohort.downloads +
                           trip_.up * std::ssize(participants));
    return metrics;
  }

  void AddConditions(const Cohort& cohort, absl::Span<const pb::Report> reports,
                     pb::RoundMetrics& metrics) {
    if (experiment_.has_devices()) {
      run_.progress.set_simulated_seconds(cohort.end);
      AddMeasure("simulated_seconds", cohort.end, metrics);
      AddCount("dropped_clients", cohort.dropped, metrics);
    }
    int64_t staleness = 0;
    int64_t attackers = 0;
    for (const Participant& participant : cohort.participants) {
      staleness += participant.staleness;
      attackers += std::ranges::binary_search(attackers_, participant.client) ? 1 : 0;
    }
    if (federated_.algorithm().has_fedbuff())
      AddMeasure("mean_staleness",
                 static_cast<double>(staleness) / static_cast<double>(cohort.participants.size()),
                 metrics);
    if (experiment_.has_attack()) AddCount("attackers", attackers, metrics);
    if (ledger_) AddMeasure("epsilon", ledger_->EpsilonAfter(metrics.round()), metrics);
    metrics.mutable_measures()->MergeFrom(reports[0].round().measures());
    std::map<std::string, int64_t> counts;
    for (const pb::Report& report : reports) {
      for (const pb::RoundMetrics::Count& count : report.round().counts())
        counts[count.name()] += count.value();
    }
    for (const auto& [name, value] : counts) AddCount(name, value, metrics);
  }

  const RunContext& run_;
  const pb::Experiment& experiment_;
  const pb::Federated& federated_;
  const Store& store_;
  const RoundTrip trip_ = RoundTripOf(federated_, run_.model);
  const bool gathers_updates_ = NeedsEveryUpdate(federated_, run_.model);
  const std::vector<int64_t> attackers_ = Attackers(experiment_, store_.clients());
  const std::unique_ptr<Cohorts> cohorts_;
  const Scoreboard scoreboard_;
  std::optional<PrivacyLedger> ledger_;
  Scheduler scheduler_;
  // The rank that may have each client's state. Empty where none can move.
  std::vector<int> holders_;
  std::deque<SentRound> in_flight_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Rounds>> MakeFederatedRounds(const RunContext& run) {
  ASSIGN_OR_RETURN(VirtualDevices devices, VirtualDevices::Load(run));
  return std::make_unique<FederatedRounds>(run, std::move(devices));
}

}  // namespace fedflock
