#include "coordinator/federated/scoreboard.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/figures.h"
#include "common/methods.h"
#include "common/model/auc.h"
#include "common/protocol.h"
#include "common/user_method.h"
#include "coordinator/label_checks.h"
#include "coordinator/runs/json_lines.h"

namespace fedflock {
namespace {

double Sum(absl::Span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}
double Mean(absl::Span<const double> values) {
  return Sum(values) / static_cast<double>(values.size());
}

// `worse` orders the worst first. One client's undefined figure leaves these undefined.
template <typename Worse>
void AddOverClients(std::string_view figure, std::vector<double> values, Worse worse,
                    pb::RoundMetrics& metrics) {
  const double mean = Mean(values);
  AddFigure(absl::StrCat("client_mean_", figure), mean, metrics);
  if (!std::isnan(mean)) std::ranges::sort(values, worse);
  AddFigure(
      absl::StrCat("worst_tenth_", figure),
      std::isnan(mean) ? NAN : Mean(absl::MakeSpan(values).first(CeilDiv(std::ssize(values), 10))),
      metrics);
}

// The margins of the rows of each of two classes.
class Margins {
 public:
  void Add(absl::Span<const float> margins, const Table& table, absl::Span<const int32_t> rows) {
    for (size_t i = 0; i < rows.size(); ++i)
      by_class_[table.y[rows[i]] > 0.5F ? 1 : 0].push_back(margins[i]);
  }
  double Auc() {
    return AreaUnderCurve(absl::MakeSpan(by_class_[0]), absl::MakeSpan(by_class_[1]));
  }

 private:
  std::array<std::vector<float>, 2> by_class_;
};

}  // namespace

int64_t Scoreboard::Set::batches() const { return CeilDiv(rows, kTestBatchRows); }

Scoreboard::Scoreboard(const RunContext& run) : run_(run) {
  const Store& store = run.store;
  if (HasGlobalModel(run.experiment().federated())) {
    test_ = SetOf(store.test(), store.test_rows());
    validation_ = SetOf(store.train(), store.validation_rows());
  }
  if (!store.has_local_tests()) return;
  two_classes_ = HasTwoClasses(run.experiment().model(), run.model, store);
  for (int64_t client = 0; client < store.clients(); ++client) {
    if (SetOf(store.test(), store.LocalTestRows(client)).labels > 0) clients_.push_back(client);
  }
}

Scoreboard::Set Scoreboard::SetOf(const Table& table, absl::Span<const int32_t> rows) const {
  return {std::ssize(rows), ScoredLabels(run_.experiment().model(), table, rows)};
}

double Scoreboard::MeanLoss(const Set& set) const {
  return set.loss / static_cast<double>(
                        run_.experiment().model().loss() == pb::Model::own ? set.rows : set.labels);
}

double Scoreboard::Accuracy(const Set& set) const {
  return HasAccuracy(run_.experiment().model(), run_.model)
             ? set.correct / static_cast<double>(set.labels)
             : NAN;
}

void Scoreboard::AddGlobal(absl::Span<const pb::Report> reports, pb::RoundMetrics& metrics) const {
  std::vector<double> losses;
  std::vector<double> correct;
  std::vector<double> own_sums;
  const std::vector<const pb::Function*> own = MetricsOf(run_.model.method());
  for (const pb::Report& report : reports) {
    const pb::Report::Round& round = report.round();
    losses.insert(losses.end(), round.test_losses().begin(), round.test_losses().end());
    correct.insert(correct.end(), round.test_correct().begin(), round.test_correct().end());
    own_sums.insert(own_sums.end(), round.metric_sums().begin(), round.metric_sums().end());
  }
  size_t first = 0;
  for (auto [name, set] : {std::pair("test", test_), {"validation", validation_}}) {
    if (set.rows == 0) continue;
    set.loss = Sum(absl::MakeSpan(losses).subspan(first, set.batches()));
    set.correct = Sum(absl::MakeSpan(correct).subspan(first, set.batches()));
    AddFigure(absl::StrCat(name, "_loss"), MeanLoss(set), metrics);
    AddFigure(absl::StrCat(name, "_accuracy"), Accuracy(set), metrics);
    for (size_t metric = 0; metric < own.size(); ++metric) {
      double sum = 0;
      for (size_t batch = first; batch < first + set.batches(); ++batch)
        sum += own_sums.at(batch * own.size() + metric);
      AddFigure(absl::StrCat(name, "_", own[metric]->name().substr(kMetricPrefix.size())),
                sum / static_cast<double>(set.rows), metrics);
    }
    first += set.batches();
  }
}

absl::StatusOr<std::string> Scoreboard::AddClients(absl::Span<const std::vector<int64_t>> shares,
                                                   absl::Span<const pb::Report> reports,
                                                   pb::RoundMetrics& metrics) const {
  const Store& store = run_.store;
  // In the order of `clients_`.
  std::vector<Set> sets(clients_.size());
  std::vector<double> aucs(clients_.size(), NAN);
  Margins all_margins;
  for (size_t rank = 0; rank < shares.size(); ++rank) {
    const pb::Report::Round& report = reports[rank].round();
    absl::Span<const float> margins = report.margins();
    for (int i = 0; i < std::ssize(shares[rank]); ++i) {
      const absl::Span<const int32_t> rows = store.LocalTestRows(shares[rank][i]);
      if (i >= std::min(report.client_losses_size(), report.client_correct_size()) ||
          (two_classes_ && margins.size() < rows.size()))
        return absl::InternalError(absl::StrCat("worker ", rank, " scored too few clients"));
      const size_t place = std::ranges::lower_bound(clients_, shares[rank][i]) - clients_.begin();
      sets[place] = SetOf(store.test(), rows);
      sets[place].loss = report.client_losses(i);
      sets[place].correct = report.client_correct(i);
      if (!two_classes_) continue;
      Margins own;
      for (Margins* into : {&own, &all_margins}) into->Add(margins, store.test(), rows);
      aucs[place] = std::isnan(sets[place].loss) ? NAN : own.Auc();
      margins.remove_prefix(rows.size());
    }
  }

  const std::vector<std::string> names = store.ClientNames(clients_);
  std::string lines;
  Set pooled;
  std::vector<double> losses;
  std::vector<double> accuracies;
  for (size_t i = 0; i < sets.size(); ++i) {
    const Set& set = sets[i];
    pooled = {pooled.rows + set.rows, pooled.labels + set.labels, pooled.loss + set.loss,
              pooled.correct + set.correct};
    Json line{{"round", metrics.round()},
              {"client", clients_[i]},
              {"name", names[i]},
              {"test_examples", set.rows},
              {"loss", losses.emplace_back(MeanLoss(set))},
              {"accuracy", accuracies.emplace_back(Accuracy(set))}};
    if (two_classes_) line["auc"] = aucs[i];
    lines += JsonLine(line);
  }
  AddFigure("pooled_loss", MeanLoss(pooled), metrics);
  AddOverClients("loss", std::move(losses), std::greater(), metrics);
  AddFigure("pooled_accuracy", Accuracy(pooled), metrics);
  AddOverClients("accuracy", std::move(accuracies), std::less(), metrics);
  if (two_classes_) {
    AddFigure("pooled_auc", std::isnan(pooled.loss) ? NAN : all_margins.Auc(), metrics);
    AddCount("clients_without_auc",
             static_cast<int64_t>(std::erase_if(aucs, [](double auc) { return std::isnan(auc); })),
             metrics);
    AddOverClients("auc", std::move(aucs), std::less(), metrics);
  }
  return lines;
}

}  // namespace fedflock
