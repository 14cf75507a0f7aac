#include "coordinator/cli/sweep_tables.h"

#include <algorithm>

#include "common/csv_text.h"
#include "common/figures.h"
#include "common/tally.h"
#include "coordinator/runs/metrics_file.h"

namespace fedflock {
namespace {

using Cells = std::vector<std::string>;

std::string LineOf(Cells cells, const Cells& more) {
  cells.insert(cells.end(), more.begin(), more.end());
  return CsvLine(cells);
}

double NumberIn(const Json& row, const std::string& name) {
  return row.contains(name) && row[name].is_number() ? row[name].get<double>() : NAN;
}

// Adds those that are new to `names`. A gossip run's spread over nodes stays in its own files.
void AddFigureNames(const Json& row, Cells& names) {
  for (const auto& [name, value] : row.items()) {
    if (name != "round" && !IsSpread(name) && !value.is_array() &&
        !std::ranges::contains(names, name))
      names.push_back(name);
  }
}

// The counts of runs, and then two statistics of each figure.
Cells Summarize(const Sweep::Point& point, const std::map<fs::path, Json>& rows,
                const Cells& figures) {
  std::vector<Tally> tallies(figures.size());
  int64_t done = 0;
  for (const Sweep::Run& run : point.runs) {
    if (!rows.contains(run.folder)) continue;
    ++done;
    for (size_t i = 0; i < figures.size(); ++i)
      tallies[i].Add(NumberIn(rows.at(run.folder), figures[i]));
  }
  Cells cells{absl::StrCat(done), absl::StrCat(std::ssize(point.runs) - done)};
  for (const Tally& tally : tallies) {
    cells.push_back(CsvNumber(tally.Mean()));
    cells.push_back(CsvNumber(tally.SampleDeviation()));
  }
  return cells;
}

}  // namespace

absl::Status WriteSweepTables(const Sweep& sweep, const std::map<fs::path, absl::Status>& failures,
                              const fs::path& out) {
  std::map<fs::path, Json> rows;
  Cells figures;
  for (const Sweep::Point& point : sweep.points) {
    for (const Sweep::Run& run : point.runs) {
      if (failures.contains(run.folder)) continue;
      ASSIGN_OR_RETURN(rows[run.folder], FinalRowIn(out / run.folder));
      AddFigureNames(rows[run.folder], figures);
    }
  }
  Cells statistics{"runs", "failed"};
  Cells fields{"seed", "folder", "state", "detail"};
  for (const std::string& figure : figures) {
    statistics.insert(statistics.end(), {figure + "_mean", figure + "_std"});
    fields.push_back(figure);
  }
  std::string results = LineOf(sweep.keys, statistics);
  std::string runs = LineOf(sweep.keys, fields);
  for (const Sweep::Point& point : sweep.points) {
    results += LineOf(point.values, Summarize(point, rows, figures));
    for (const Sweep::Run& run : point.runs) {
      const bool done = rows.contains(run.folder);
      Cells cells{absl::StrCat(run.experiment.seed()), run.folder, done ? "done" : "failed",
                  done ? "" : std::string(failures.at(run.folder).message())};
      for (const std::string& figure : figures)
        cells.push_back(done ? CsvNumber(NumberIn(rows[run.folder], figure)) : "");
      runs += LineOf(point.values, cells);
    }
  }
  RETURN_IF_ERROR(WriteFileAtomically(out / "runs.csv", runs));
  return WriteFileAtomically(out / "results.csv", results);
}

}  // namespace fedflock
