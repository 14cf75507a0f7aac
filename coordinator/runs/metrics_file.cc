#include "coordinator/runs/metrics_file.h"

#include "common/figures.h"
#include "coordinator/runs/run_place.h"

namespace fedflock {

Json RowOf(const pb::RoundMetrics& round) {
  Json row{{"round", round.round()},           {"seconds", round.seconds()},
           {"clients", round.clients()},       {"examples", round.examples()},
           {"train_loss", round.train_loss()}, {"bytes_sent", round.bytes_sent()}};
  if (round.has_traffic()) {
    row["bytes_lost"] = round.traffic().bytes_lost();
    row["messages_sent"] = round.traffic().messages_sent();
    row["messages_lost"] = round.traffic().messages_lost();
  }
  for (const int64_t client : round.diverged_clients()) row["diverged_clients"].push_back(client);
  if (round.skipped_steps() > 0) row["skipped_steps"] = round.skipped_steps();
  for (const pb::RoundMetrics::Count& count : round.counts()) row[count.name()] = count.value();
  for (const pb::RoundMetrics::Figure& measure : round.measures())
    row[measure.name()] = measure.value();
  for (const pb::RoundMetrics::Figure& figure : round.figures())
    row[figure.name()] = figure.value();
  return row;
}

pb::RoundMetrics ScoresOf(const Json& row) {
  pb::RoundMetrics round;
  for (const auto& [name, value] : row.items())
    AddFigure(name, value.is_number() ? value.get<double>() : NAN, round);
  round.set_round(row.value("round", int64_t{0}));
  round.set_clients(row.value("clients", int64_t{0}));
  round.set_train_loss(FigureOf(round, "train_loss"));
  if (row.contains("messages_sent")) round.mutable_traffic();
  return round;
}

absl::StatusOr<Json> FinalRowIn(const fs::path& folder) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(folder / kSummaryFile));
  const Json summary = Json::parse(file.bytes(), nullptr, /*allow_exceptions=*/false);
  if (summary.contains("final") && summary["final"].is_object()) return summary["final"];
  return BadInput((folder / kSummaryFile).string(),
                  ": expected a run's summary, found other contents");
}

absl::StatusOr<MetricsFile> MetricsFile::Open(const fs::path& path, std::optional<int64_t> rounds,
                                              std::function<void(const Json&)> on_row) {
  MetricsFile metrics;
  metrics.path_ = path;
  metrics.on_row_ = std::move(on_row);
  if (fs::exists(path)) {
    ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
    const std::string_view text = file.bytes();
    const size_t kept = ReadJsonLines(text, [&](Json row) {
      if (metrics.last_round() == rounds || row["round"] != metrics.last_round() + 1) return false;
      metrics.Count(std::move(row));
      return true;
    });
    // It is replaced and not truncated, since a fetch may have it mapped.
    if (kept < text.size() && metrics.last_round() >= rounds)
      RETURN_IF_ERROR(WriteFileAtomically(path, text.substr(0, kept)));
  }
  if (rounds && metrics.last_round() < *rounds) {
    return BadInput(path.string(), ": expected the rows of rounds 1 to ", *rounds,
                    ", which the checkpoint has done, found none for round ",
                    metrics.last_round() + 1);
  }
  metrics.out_.open(path, std::ios::app);
  if (!metrics.out_) return CannotWrite(path);
  return metrics;
}

void MetricsFile::Count(Json row) {
  for (const char* name : {"clients", "examples", "bytes_sent", "bytes_lost", "messages_sent",
                           "messages_lost", "dropped_clients"}) {
    if (row.contains(name))
      totals_[name] = totals_.value(name, int64_t{0}) + row[name].get<int64_t>();
  }
  totals_["seconds"] = totals_.value("seconds", 0.0) + row.value("seconds", 0.0);
  if (on_row_) on_row_(row);
  last_row_ = std::move(row);
}

absl::Status MetricsFile::Add(const pb::RoundMetrics& round) {
  Json row = RowOf(round);
  if (!(out_ << row.dump() + "\n" << std::flush)) return CannotWrite(path_);
  Count(std::move(row));
  return absl::OkStatus();
}

}  // namespace fedflock
