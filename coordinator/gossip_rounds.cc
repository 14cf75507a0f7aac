#include <algorithm>
#include <cmath>

#include "common/experiment/experiment.h"
#include "common/figures.h"
#include "common/methods.h"
#include "common/tally.h"
#include "coordinator/rounds.h"

namespace fedflock {
namespace {

using RoundReport = pb::Report::GossipRound;

template <typename Part>
Tally TallyOf(absl::Span<const pb::Report> reports, Part part) {
  Tally tally;
  for (const pb::Report& report : reports) tally.Add(part(report.gossip_round()));
  return tally;
}

void AddScores(absl::Span<const pb::Report> reports, pb::RoundMetrics& metrics) {
  const RoundReport& first = reports[0].gossip_round();
  const Tally distances = TallyOf(
      reports, [](const RoundReport& report) -> auto& { return report.squared_distances(); });
  AddFigure("consensus_distance", std::sqrt(distances.Mean()), metrics);
  for (int i = 0; i < first.scores_size(); ++i) {
    const std::string& name = first.scores(i).name();
    const Tally nodes = TallyOf(
        reports, [&](const RoundReport& report) -> auto& { return report.scores(i).nodes(); });
    AddFigure(name, nodes.Mean(), metrics);
    AddFigure(name + "_std", nodes.Deviation(), metrics);
    AddFigure(name + "_min", nodes.Min(), metrics);
    AddFigure(name + "_max", nodes.Max(), metrics);
  }
  // As in a federated run, the two always come together.
  const auto has = [&](std::string_view name) {
    return std::ranges::contains(first.scores(), name, &RoundReport::Score::name);
  };
  if (has("test_loss") && !has("test_accuracy")) AddFigure("test_accuracy", NAN, metrics);
  metrics.mutable_figures()->MergeFrom(first.mean_model());
}

// The workers plan a gossip run themselves, so the coordinator only counts rounds and adds up.
class GossipRounds final : public Rounds {
 public:
  explicit GossipRounds(const RunContext& run) : run_(run) {}

  absl::Status Send(int64_t round) override {
    pb::Command command;
    pb::Command::GossipRound& plan = *command.mutable_gossip_round();
    plan.set_round(round);
    plan.set_lr_factor(ScheduleFactor(run_.experiment().client().lr_schedule(), round));
    plan.set_evaluate(run_.IsEvaluated(round));
    run_.group.SendToAll(command);
    return absl::OkStatus();
  }

  pb::Report::KindCase report_kind() const override { return pb::Report::kGossipRound; }

  absl::StatusOr<RoundSummary> Summarize(int64_t round, absl::Span<const pb::Report> reports,
                                         absl::Span<pb::WorkerTotals> totals) override {
    const RoundReport& first = reports[0].gossip_round();
    pb::RoundMetrics metrics;
    auto& diverged = *metrics.mutable_diverged_clients();
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      const RoundReport& report = reports[rank].gossip_round();
      if (report.traffic().SerializeAsString() != first.traffic().SerializeAsString() ||
          report.scores_size() != first.scores_size()) {
        return absl::InternalError(
            absl::StrCat("worker ", rank, " disagrees with worker 0 about the round's events"));
      }
      metrics.set_examples(metrics.examples() + report.examples());
      metrics.set_skipped_steps(metrics.skipped_steps() + report.skipped_steps());
      diverged.MergeFrom(report.diverged_nodes());
      totals[rank].set_clients(totals[rank].clients() + report.losses().count() +
                               report.diverged_nodes_size());
    }
    const Tally losses =
        TallyOf(reports, [](const RoundReport& report) -> auto& { return report.losses(); });
    metrics.set_clients(losses.count());
    metrics.set_train_loss(losses.Sum() / static_cast<double>(metrics.examples()));
    metrics.set_bytes_sent(first.traffic().bytes_sent());
    *metrics.mutable_traffic() = first.traffic();

    const int64_t dropped =
        losses.count() > 0 ? 0 : run_.progress.dropped_in_a_row() + diverged.size();
    run_.progress.set_dropped_in_a_row(dropped);
    if (dropped >= nodes_with_data_) {
      return absl::AbortedError(absl::StrCat(
          "all of the last ", dropped,
          " updates diverged: their weights are not finite. Lower the learning rate, or scale the "
          "data with `data.standardize`"));
    }
    std::ranges::sort(diverged);
    diverged.erase(std::unique(diverged.begin(), diverged.end()), diverged.end());
    if (run_.IsEvaluated(round)) AddScores(reports, metrics);
    metrics.set_round(round);
    return RoundSummary{std::move(metrics)};
  }

 private:
  const RunContext& run_;
  const int64_t nodes_with_data_ = ClientsWithRows(run_.store);
};

}  // namespace

std::unique_ptr<Rounds> MakeGossipRounds(const RunContext& run) {
  return std::make_unique<GossipRounds>(run);
}

}  // namespace fedflock
