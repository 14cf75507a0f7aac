#include "coordinator/report/comparison.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/csv_text.h"
#include "common/shape.h"
#include "common/tally.h"

namespace fedflock {
namespace {

using Settings = std::map<std::string, std::string>;

// A list of layers can differ in dozens.
constexpr size_t kMaxDifferences = 6;

Settings Unseeded(const ReportedRun& run) {
  Settings settings = run.settings;
  settings.erase("seed");
  return settings;
}

std::string SeedOf(const ReportedRun* run) {
  return run->settings.contains("seed") ? run->settings.at("seed") : "";
}

fs::path CommonFolder(const std::vector<fs::path>& folders) {
  fs::path common = folders[0];
  for (const fs::path& folder : folders) {
    const auto end = std::ranges::mismatch(common, folder).in1;
    fs::path shorter;
    for (auto part = common.begin(); part != end; ++part) shorter /= *part;
    common = shorter;
  }
  return common;
}

// A group is named for the folder that holds it alone, as in a sweep, or else for its first run.
void NameGroups(std::vector<SeedGroup>& groups) {
  std::vector<fs::path> homes;
  for (SeedGroup& group : groups) {
    std::vector<fs::path> folders;
    folders.reserve(group.runs.size());
    for (const ReportedRun* run : group.runs)
      folders.push_back((fs::absolute(run->folder) / "").lexically_normal().parent_path());
    group.swept = std::ranges::all_of(folders, [&](const fs::path& folder) {
      return folder.filename().string().starts_with("seed-") &&
             folder.parent_path() == folders[0].parent_path();
    });
    homes.push_back(group.swept ? folders[0].parent_path() : folders[0]);
  }
  std::vector<fs::path> parents(homes.size());
  std::ranges::transform(homes, parents.begin(), &fs::path::parent_path);
  const fs::path root = CommonFolder(parents);
  for (size_t i = 0; i < groups.size(); ++i) groups[i].name = homes[i].lexically_relative(root);
}

// The nearest choice that `key` is an option of, with its kind. Empty if there is none.
std::string ChoiceAbove(std::string key, const Settings& settings) {
  while (absl::StrContains(key, '.')) {
    key.resize(key.rfind('.'));
    if (settings.contains(key)) return absl::StrCat(key, "=", settings.at(key));
  }
  return "";
}

// An option counts only where it differs among the groups that have its kind.
void ListDifferences(std::vector<SeedGroup>& groups) {
  std::map<std::string, size_t> holders{{"", groups.size()}};
  std::map<std::array<std::string, 3>, size_t> uses;
  for (const SeedGroup& group : groups) {
    const Settings settings = Unseeded(*group.runs[0]);
    for (const auto& [key, value] : settings) {
      ++holders[absl::StrCat(key, "=", value)];
      ++uses[{ChoiceAbove(key, settings), key, value}];
    }
  }
  for (SeedGroup& group : groups) {
    const Settings settings = Unseeded(*group.runs[0]);
    std::vector<std::string> own;
    for (const auto& [key, value] : settings) {
      const std::string choice = ChoiceAbove(key, settings);
      if (uses[{choice, key, value}] < holders[choice])
        own.push_back(absl::StrCat(key, ": ", value));
    }
    if (own.size() > kMaxDifferences) {
      own[kMaxDifferences - 1] = absl::StrCat("and ", own.size() - kMaxDifferences + 1, " more");
      own.resize(kMaxDifferences);
    }
    group.differences = absl::StrJoin(own, ", ");
  }
}

std::map<std::string, double> FiguresOf(const ReportedRun& run) {
  std::map<std::string, double> figures = run.curves.Latest();
  figures["round"] = run.curves.last_round();
  figures["wall_seconds"] = run.wall_seconds();
  figures["bytes_sent"] = run.curves.Total("bytes_sent");
  return figures;
}

}  // namespace

std::vector<SeedGroup> GroupBySeed(const std::vector<ReportedRun>& runs) {
  std::vector<SeedGroup> groups;
  // A run that repeats a seed is there to be compared with its twin, so it goes into the next
  // group.
  std::map<std::pair<Settings, std::string>, int> repeats;
  std::map<std::pair<Settings, int>, size_t> places;
  for (const ReportedRun& run : runs) {
    const Settings settings = Unseeded(run);
    const int repeat = repeats[{settings, SeedOf(&run)}]++;
    const auto [place, is_new] = places.try_emplace({settings, repeat}, groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].runs.push_back(&run);
  }
  NameGroups(groups);
  ListDifferences(groups);
  return groups;
}

std::string FigureText(std::string_view name, double value, int digits) {
  if (std::isnan(value)) return "–";
  if (name.ends_with("accuracy")) return absl::StrFormat("%.2f%%", 100 * value);
  if (name == "bytes_sent") return BytesText(std::llround(value));
  if (name == "round") return absl::StrFormat("%.0f", value);
  if (name != "wall_seconds") return absl::StrFormat("%.*g", digits, value);
  if (value < 100) return absl::StrFormat("%.*g s", std::min(digits, 3), value);
  return value < 6000 ? absl::StrFormat("%.3g min", value / 60)
                      : absl::StrFormat("%.3g h", value / 3600);
}

std::vector<std::string> MainFigures(const std::map<std::string, double>& latest) {
  std::vector<std::string> names;
  for (const char* name : {"test_accuracy", "validation_accuracy", "pooled_accuracy",
                           "local_accuracy", "test_rmse", "local_rmse", "test_nmi", "test_loss",
                           "validation_loss", "train_loss", "consensus_distance"}) {
    if (latest.contains(name) && !std::isnan(latest.at(name))) names.emplace_back(name);
  }
  return names;
}

Comparison Compare(const std::vector<SeedGroup>& groups) {
  std::map<std::string, double> known;
  for (const SeedGroup& group : groups) {
    for (const ReportedRun* run : group.runs) {
      for (const std::string& name : MainFigures(run->curves.Latest())) known[name] = 0;
    }
  }
  std::vector<std::string> figures = MainFigures(known);
  figures.insert(figures.end(), {"round", "wall_seconds", "bytes_sent"});

  Comparison table{.header = figures};
  std::vector<std::string> cells{"name", "differences", "runs", "unfinished"};
  for (const std::string& name : figures)
    cells.insert(cells.end(), {name + "_mean", name + "_std"});
  table.csv = CsvLine(cells);
  for (const SeedGroup& group : groups) {
    std::map<std::string, Tally> tallies;
    int unfinished = 0;
    for (const ReportedRun* run : group.runs) {
      const std::map<std::string, double> own = FiguresOf(*run);
      for (const std::string& name : figures)
        tallies[name].Add(own.contains(name) ? own.at(name) : NAN);
      unfinished += run->state == "done" ? 0 : 1;
    }
    cells = {group.name, group.differences, absl::StrCat(group.runs.size()),
             absl::StrCat(unfinished)};
    Json& row = table.rows.emplace_back();
    for (const std::string& name : figures) {
      const double deviation = tallies[name].SampleDeviation();
      cells.insert(cells.end(), {CsvNumber(tallies[name].Mean()), CsvNumber(deviation)});
      std::string text = FigureText(name, tallies[name].Mean());
      if (deviation > 0) absl::StrAppend(&text, " ± ", FigureText(name, deviation, 2));
      row.push_back({{"mean", CsvNumber(tallies[name].Mean())}, {"text", text}});
    }
    table.csv += CsvLine(cells);
  }
  return table;
}

}  // namespace fedflock
