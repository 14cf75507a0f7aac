#include "coordinator/cli/describe.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/model/frozen.h"
#include "common/model/graph.h"
#include "coordinator/input_checks.h"
#include "coordinator/label_spread.h"

namespace fedflock {
namespace {

constexpr int64_t kShownClients = 10;
// With more classes than this, only the commonest are counted in the text.
constexpr size_t kShownClasses = 12;
constexpr size_t kShownClassesOfClient = 4;

struct Quantiles {
  int64_t min;
  int64_t p10;
  int64_t p25;
  int64_t median;
  int64_t p75;
  int64_t p90;
  int64_t max;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Quantiles, min, p10, p25, median, p75, p90, max)

Quantiles QuantilesOf(std::vector<int64_t> values) {
  std::ranges::sort(values);
  const auto at = [&](size_t percent) { return values[values.size() * percent / 100]; };
  return {values.front(), at(10), at(25), at(50), at(75), at(90), values.back()};
}

std::string QuantileText(const Quantiles& q) {
  return absl::StrFormat("min %d, 10%% %d, 25%% %d, median %d, 75%% %d, 90%% %d, max %d", q.min,
                         q.p10, q.p25, q.median, q.p75, q.p90, q.max);
}

std::vector<int64_t> SizesOf(const Store& store) {
  std::vector<int64_t> sizes(store.clients());
  for (int64_t client = 0; client < store.clients(); ++client)
    sizes[client] = store.ClientSize(client);
  return sizes;
}

bool LabelsAreTokens(const Store& store) {
  return store.vocabulary() > 0 && store.train().targets > 1;
}

std::string Outline(const Store& store, const LabelCounts& labels) {
  const Quantiles sizes = QuantilesOf(SizesOf(store));
  const size_t validation = store.validation_rows().size();
  std::string text = absl::StrCat(
      "clients: ", store.clients(), ", with ", sizes.min, " to ", sizes.max,
      " examples each (median ", sizes.median, ")\nexamples: ", store.train_rows().size(),
      " to train", validation == 0 ? "" : absl::StrCat(", ", validation, " to validate"), " and ",
      store.test_rows().size(), " to test, of shape ", ShapeText(store.example_shape()), "\n");
  if (store.vocabulary() > 0) absl::StrAppend(&text, "vocabulary: ", store.vocabulary(), " ids\n");
  if (labels.empty())
    return absl::StrCat(text, "labels: ", store.train().targets, " a row, not classes\n");
  return absl::StrCat(
      text, "labels: ",
      LabelsAreTokens(store) ? absl::StrCat(store.train().targets, " tokens a row, in ") : "",
      labels.size(), labels.size() == 1 ? " class" : " classes", ", from ", labels.begin()->first,
      " to ", labels.rbegin()->first, "\n");
}

// Such as "7 (25%), 3 (10%)", with the first `shown` of `labels`, the commonest first.
std::string Commonest(const LabelCounts& labels, size_t shown, bool with_counts) {
  std::vector<std::pair<int64_t, int64_t>> sorted(labels.begin(), labels.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<int64_t, int64_t>::second);
  double total = 0;
  for (const auto& [label, count] : sorted) total += static_cast<double>(count);
  std::vector<std::string> parts;
  for (const auto& [label, count] : absl::MakeSpan(sorted).subspan(0, shown)) {
    parts.push_back(with_counts ? absl::StrCat(label, " (", count, ")")
                                : absl::StrFormat("%d (%.0f%%)", label,
                                                  100 * static_cast<double>(count) / total));
  }
  if (sorted.size() > shown) parts.push_back(absl::StrCat(sorted.size() - shown, " more"));
  return absl::StrJoin(parts, ", ");
}

std::string SummaryText(const TargetSummary& summary) {
  return absl::StrFormat("mean %.4g, deviation %.4g, from %.4g to %.4g", summary.mean,
                         summary.deviation, summary.min, summary.max);
}

std::string SkewLine(const Skew& skew, std::string_view measure) {
  return absl::StrFormat("skew: %.3f, and %.3f by chance (%s)\n", skew.found, skew.by_chance,
                         measure);
}

std::string SpreadText(const Store& store, const LabelCounts& labels) {
  if (labels.empty()) {
    return absl::StrCat("targets: ", SummaryText(SummarizeTargets(store, store.train_rows())), "\n",
                        SkewLine(SkewOfTargets(store), "share of the variance between clients"));
  }
  const ClassSpread spread = SpreadOfClasses(store, labels);
  return absl::StrCat("classes by count: ", Commonest(labels, kShownClasses, /*with_counts=*/true),
                      "\nclasses a client: ", QuantileText(QuantilesOf(spread.client_classes)),
                      "\n",
                      SkewLine(spread.skew, "mean distance of a client's classes from everyone's"));
}

std::string ClientTable(const Store& store, bool classes) {
  const std::vector<int64_t> clients = SampleClients(store, kShownClients);
  const std::vector<std::string> names = store.ClientNames(clients);
  int width = static_cast<int>(std::string_view("client").size());
  for (const std::string& name : names) width = std::max(width, static_cast<int>(name.size()));
  std::string text =
      absl::StrFormat("\n%-*s  examples  %s\n", width, "client", classes ? "classes" : "targets");
  for (size_t i = 0; i < clients.size(); ++i) {
    const absl::Span<const int32_t> rows = store.ClientRows(clients[i]);
    absl::StrAppendFormat(&text, "%-*s  %8d  %s\n", width, names[i], rows.size(),
                          rows.empty() ? "none"
                          : classes    ? Commonest(CountLabels(store, rows), kShownClassesOfClient,
                                                   /*with_counts=*/false)
                                       : SummaryText(SummarizeTargets(store, rows)));
  }
  const int64_t hidden = store.clients() - std::ssize(clients);
  return hidden == 0 ? text : absl::StrCat(text, "and ", hidden, " more\n");
}

using Json = nlohmann::ordered_json;

Json JsonOf(const LabelCounts& labels) {
  // Adding keys one by one would search the earlier ones each time.
  Json::object_t counts;
  for (const auto& [label, count] : labels) counts.emplace_back(absl::StrCat(label), count);
  return counts;
}

Json JsonOf(const TargetSummary& summary) {
  return {{"min", summary.min},
          {"max", summary.max},
          {"mean", summary.mean},
          {"deviation", summary.deviation}};
}

Json JsonOf(const Skew& skew) { return {{"found", skew.found}, {"by_chance", skew.by_chance}}; }

Json ClientsAsJson(const Store& store, bool classes) {
  const std::vector<int64_t> clients = SampleClients(store, kShownClients);
  const std::vector<std::string> names = store.ClientNames(clients);
  Json all = Json::array();
  for (size_t i = 0; i < clients.size(); ++i) {
    const absl::Span<const int32_t> rows = store.ClientRows(clients[i]);
    all.push_back({{"client", clients[i]},
                   {"name", names[i]},
                   {"examples", rows.size()},
                   {"label_counts", classes ? JsonOf(CountLabels(store, rows)) : Json()},
                   {"target_values",
                    classes || rows.empty() ? Json() : JsonOf(SummarizeTargets(store, rows))}});
  }
  return all;
}

}  // namespace

std::string DescribeData(const Store& store) {
  return Outline(store, CountLabels(store, store.train_rows()));
}

std::string InspectData(const ImportedData& data, const Store& store) {
  const LabelCounts labels = CountLabels(store, store.train_rows());
  const std::vector<int64_t> sizes = SizesOf(store);
  std::string text = Outline(store, labels);
  if (data.missing_values > 0)
    absl::StrAppend(&text, "imputed values: ", data.missing_values, "\n");
  if (const int64_t empty = std::ranges::count(sizes, 0); empty > 0)
    absl::StrAppend(&text, "empty clients: ", empty, "\n");
  return absl::StrCat(text, "examples a client: ", QuantileText(QuantilesOf(sizes)), "\n",
                      SpreadText(store, labels), ClientTable(store, !labels.empty()));
}

std::string InspectDataAsJson(const pb::Experiment& experiment, const ImportedData& data,
                              const Store& store) {
  const LabelCounts labels = CountLabels(store, store.train_rows());
  const std::vector<int64_t> sizes = SizesOf(store);
  Json json{{"clients", store.clients()},
            {"empty_clients", std::ranges::count(sizes, 0)},
            {"train_examples", store.train_rows().size()},
            {"validation_examples", store.validation_rows().size()},
            {"test_examples", store.test_rows().size()},
            {"unused_examples", data.unlisted_rows},
            {"imputed_values", data.missing_values},
            {"example_shape", store.example_shape()},
            {"input_shape",
             InputShapeOf(experiment.data(), store)
                 .value_or(Shape(store.example_shape().begin(), store.example_shape().end()))},
            {"loss", pb::Model::Loss_Name(experiment.model().loss())},
            {"targets", store.train().targets},
            {"vocabulary", store.vocabulary() > 0 ? Json(store.vocabulary()) : Json()},
            {"client_examples", QuantilesOf(sizes)},
            {"label_counts", nullptr},
            {"client_classes", nullptr},
            {"target_values", nullptr}};
  if (labels.empty()) {
    json["target_values"] = JsonOf(SummarizeTargets(store, store.train_rows()));
    json["skew"] = JsonOf(SkewOfTargets(store));
  } else {
    const ClassSpread spread = SpreadOfClasses(store, labels);
    json["label_counts"] = JsonOf(labels);
    json["client_classes"] = QuantilesOf(spread.client_classes);
    json["skew"] = JsonOf(spread.skew);
  }
  json["some_clients"] = ClientsAsJson(store, !labels.empty());
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string DescribePlan(const pb::ModelGraph& model, const pb::EngineInfo& engine) {
  const pb::ModelGraph part = FrozenPart(model);
  const std::string frozen =
      model.frozen().empty() ? ""
                             : absl::StrCat("; and ", ParameterCount(part),
                                            " frozen, held once in ", BytesText(StateBytes(part)));
  return absl::StrCat("model: ", ParameterCount(model), " parameters, ",
                      BytesText(StateBytes(model)), frozen, "\nmemory: about ",
                      BytesText(engine.memory_bytes()), " of ", BytesText(engine.budget_bytes()),
                      " for each worker, with ", engine.clients_in_flight(),
                      engine.clients_in_flight() == 1 ? " client" : " clients", " in flight\n");
}

}  // namespace fedflock
