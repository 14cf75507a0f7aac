#include "coordinator/stopping.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "common/figures.h"
#include "common/methods.h"
#include "common/spelling.h"
#include "common/user_method.h"

namespace fedflock {
namespace {

bool LowerIsBetter(const pb::Stop& stop) {
  if (stop.has_lower_is_better()) return stop.lower_is_better();
  const std::string_view name = stop.metric();
  return absl::StrContains(name, "loss") || absl::StrContains(name, "rmse") ||
         name == "consensus_distance";
}

std::vector<std::string_view> OwnMetrics(const pb::ModelGraph& model) {
  std::vector<std::string_view> names;
  for (const pb::Function* metric : MetricsOf(model.method()))
    names.push_back(std::string_view(metric->name()).substr(kMetricPrefix.size()));
  return names;
}

// Which of its scores a gossip run has shows only at its first evaluation.
std::vector<std::string> FiguresOf(const pb::Experiment& experiment, const pb::ModelGraph& model,
                                   const Store& store) {
  std::vector<std::string> names;
  const auto add = [&](bool wanted, std::string_view prefix,
                       absl::Span<const std::string_view> figures) {
    for (const std::string_view figure : figures) {
      if (wanted) names.push_back(absl::StrCat(prefix, figure));
    }
  };
  // A choice made on the clients' own rows would be outside epsilon.
  const bool on_clients = !experiment.has_privacy();
  add(on_clients, "train_", {"loss"});
  if (experiment.has_gossip()) {
    const std::vector<std::string_view> all{"loss", "accuracy", "precision", "recall",
                                            "f1",   "auc",      "rmse",      "nmi"};
    for (const std::string_view prefix : {"test_", "mean_model_"})
      add(!store.test_rows().empty(), prefix, all);
    add(store.has_local_tests(), "local_", all);
    names.emplace_back("consensus_distance");
    return names;
  }
  std::vector<std::string_view> figures{"loss"};
  if (HasAccuracy(experiment.model(), model)) figures.emplace_back("accuracy");
  const bool global = HasGlobalModel(experiment.federated());
  std::vector<std::string_view> of_global = figures;
  of_global.append_range(OwnMetrics(model));
  add(global && !store.test_rows().empty(), "test_", of_global);
  add(global && !store.validation_rows().empty(), "validation_", of_global);
  if (!store.has_local_tests()) return names;
  if (HasTwoClasses(experiment.model(), model, store)) figures.emplace_back("auc");
  for (const std::string_view prefix : {"pooled_", "client_mean_", "worst_tenth_"})
    add(on_clients, prefix, figures);
  return names;
}

absl::Status CheckFigure(const pb::Stop& stop, absl::Span<const std::string> names) {
  if (std::ranges::contains(names, stop.metric())) return absl::OkStatus();
  const auto of_validation = [](std::string_view name) { return name.starts_with("validation_"); };
  if (of_validation(stop.metric()) && std::ranges::none_of(names, of_validation)) {
    return BadInput("stop.metric: this run cannot watch `", stop.metric(),
                    "`; it scores no validation set. See `data.validation_fraction`");
  }
  return BadInput(
      "stop.metric: this run cannot watch `", stop.metric(), "`; ",
      names.empty() ? "it has no test or validation set" : SuggestName(stop.metric(), names));
}

}  // namespace

absl::Status CheckStop(const pb::Experiment& experiment, const pb::ModelGraph& model,
                       const Store& store) {
  if (!experiment.has_stop()) return absl::OkStatus();
  if (experiment.evaluation().every() == 0)
    return BadInput("evaluation.every: expected 1 or more with `stop`, found 0");
  const pb::Stop& stop = experiment.stop();
  if (stop.metric().ends_with("accuracy") && stop.target() > 1)
    return BadInput("stop.target: expected an accuracy from 0 to 1, found ", stop.target());
  RETURN_IF_ERROR(CheckFigure(stop, FiguresOf(experiment, model, store)));
  // What follows `test_` or `validation_`.
  const std::string_view figure =
      std::string_view(stop.metric()).substr(stop.metric().find('_') + 1);
  if (!stop.has_lower_is_better() && std::ranges::contains(OwnMetrics(model), figure)) {
    return BadInput("stop.lower_is_better: expected true or false, since `", stop.metric(),
                    "` is the method's own metric, found none");
  }
  return absl::OkStatus();
}

absl::Status Judge(const pb::Stop& stop, const pb::RoundMetrics& round, pb::Standing& standing) {
  std::vector<std::string> names{"train_loss"};
  for (const pb::RoundMetrics::Figure& figure : round.figures()) names.push_back(figure.name());
  RETURN_IF_ERROR(CheckFigure(stop, names));
  const double value =
      stop.metric() == "train_loss" ? round.train_loss() : FigureOf(round, stop.metric());
  const auto gain_over = [&](double other) {
    return LowerIsBetter(stop) ? other - value : value - other;
  };
  const bool first = standing.best_round() == 0 && !std::isnan(value);
  if (first || gain_over(standing.best()) > 0) {
    standing.set_best_round(round.round());
    standing.set_best(value);
  }
  const bool progress = first || gain_over(standing.last_progress()) > stop.min_change();
  if (progress) standing.set_last_progress(value);
  standing.set_evaluations_since(progress ? 0 : standing.evaluations_since() + 1);

  if (stop.has_target() && gain_over(stop.target()) >= 0) {
    standing.set_stop_reason(absl::StrCat(stop.metric(), " reached its target of ", stop.target()));
  } else if (stop.has_patience() && standing.evaluations_since() >= stop.patience()) {
    standing.set_stop_reason(absl::StrCat(stop.metric(), " made no progress in ", stop.patience(),
                                          stop.patience() == 1 ? " evaluation" : " evaluations"));
  }
  return absl::OkStatus();
}

}  // namespace fedflock
