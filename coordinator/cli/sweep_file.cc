#include "coordinator/cli/sweep_file.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/experiment/experiment.h"
#include "common/sha256.h"
#include "common/spelling.h"

namespace fedflock {
namespace {

using Type = Setting::Type;

constexpr int64_t kMaxRuns = 10'000;

std::string FlowText(const Setting& setting) {
  if (setting.type == Type::kScalar) return setting.text;
  if (setting.type == Type::kNull) return "null";
  const bool list = setting.type == Type::kList;
  const auto append = [&](std::string* out, const Setting& child) {
    absl::StrAppend(out, list ? "" : child.key + ": ", FlowText(child));
  };
  return absl::StrCat(list ? "[" : "{", absl::StrJoin(setting.children, ", ", append),
                      list ? "]" : "}");
}

// A grid's keys are dotted paths, or nest as the experiment's do, down to a list of values.
absl::Status CollectAxes(const Setting& grid, const std::string& prefix,
                         std::vector<Setting>& axes) {
  for (Setting axis : grid.children) {
    axis.key = prefix + axis.key;
    if (axis.type == Type::kMap) {
      RETURN_IF_ERROR(CollectAxes(axis, axis.key + ".", axes));
      continue;
    }
    const std::string where = absl::StrCat(axis.origin, ": sweep.grid.", axis.key);
    if (axis.type != Type::kList || axis.children.empty())
      return BadInput(where, ": expected a list of one or more values, found ", FlowText(axis));
    if (axis.key == "seed")
      return BadInput(where, ": expected seeds in `sweep.seeds`, found them in the grid");
    if (std::ranges::contains(axes, axis.key, &Setting::key))
      return BadInput(where, ": expected the key once, found it twice");
    axes.push_back(std::move(axis));
  }
  return absl::OkStatus();
}

// Empty where the experiment's own seed is the only one.
absl::StatusOr<std::vector<Setting>> SeedsOf(const Setting* seeds) {
  if (seeds == nullptr) return std::vector<Setting>();
  if (seeds->type == Type::kList && !seeds->children.empty()) return seeds->children;
  int64_t count = 0;
  if (!absl::SimpleAtoi(seeds->text, &count) || count < 1 || count > kMaxRuns) {
    return BadInput(seeds->origin,
                    ": sweep.seeds: expected a list of seeds, or how many from 1 to ", kMaxRuns,
                    ", found ", FlowText(*seeds));
  }
  std::vector all(count, *seeds);
  for (int64_t i = 0; i < count; ++i) all[i].text = absl::StrCat(i + 1);
  return all;
}

// Readable, and made unique by a hash.
std::string FolderOf(absl::Span<const std::string> keys, absl::Span<const std::string> values) {
  constexpr size_t kMaxReadable = 80;
  if (keys.empty()) return "base";
  std::string readable;
  std::set<std::string> settings;
  for (size_t i = 0; i < keys.size(); ++i) settings.insert(absl::StrCat(keys[i], "=", values[i]));
  for (const std::string& setting : settings) {
    const size_t name = setting.rfind('.', setting.find('=')) + 1;
    for (const char c : setting.substr(name) + ",") {
      const bool plain = absl::ascii_isalnum(c) || c == '=' || c == '.' || c == '-';
      if (plain || !readable.ends_with('_')) readable += plain ? c : '_';
    }
  }
  return readable.substr(0, kMaxReadable) + Sha256Hex(absl::StrJoin(settings, "\n")).substr(0, 8);
}

absl::StatusOr<Sweep::Point> MakePoint(Setting root, absl::Span<const Setting> axes, int64_t number,
                                       absl::Span<const Setting> seeds, const Sweep& sweep,
                                       const fs::path& file) {
  Sweep::Point point;
  // The last axis changes fastest.
  std::vector<const Setting*> chosen(axes.size());
  for (int64_t i = std::ssize(axes) - 1; i >= 0; number /= std::ssize(axes[i--].children))
    chosen[i] = &axes[i].children[number % axes[i].children.size()];
  for (size_t i = 0; i < axes.size(); ++i) {
    point.values.push_back(FlowText(*chosen[i]));
    RETURN_IF_ERROR(PlaceSetting(axes[i].key, *chosen[i], root));
  }
  const fs::path folder = FolderOf(sweep.keys, point.values);
  for (size_t i = 0; i < std::max<size_t>(seeds.size(), 1); ++i) {
    if (!seeds.empty()) RETURN_IF_ERROR(PlaceSetting("seed", seeds[i], root));
    ASSIGN_OR_RETURN(pb::Experiment experiment, ExperimentFrom(root, file));
    point.runs.push_back(
        {folder / absl::StrCat("seed-", experiment.seed()), std::move(experiment)});
  }
  return point;
}

}  // namespace

absl::StatusOr<Sweep> LoadSweep(const ExperimentSource& source) {
  ASSIGN_OR_RETURN(Setting root, LoadSettings(source.file, source.overrides));
  if (root.Find("sweep") == nullptr || root.Find("sweep")->type != Type::kMap)
    return BadInput(source.file.string(),
                    ": expected a `sweep` section with a `grid` or `seeds`, found none");
  const Setting section = *root.Find("sweep");
  std::erase_if(root.children, [](const Setting& child) { return child.key == "sweep"; });
  for (const Setting& child : section.children) {
    if (child.key != "grid" && child.key != "seeds")
      return BadInput(child.origin, ": sweep: unknown key `", child.key, "`; ",
                      SuggestName(child.key, {"grid", "seeds"}));
  }
  std::vector<Setting> axes;
  if (const Setting* grid = section.Find("grid")) {
    if (grid->type != Type::kMap)
      return BadInput(grid->origin, ": sweep.grid: expected a mapping of keys to lists, found ",
                      FlowText(*grid));
    RETURN_IF_ERROR(CollectAxes(*grid, "", axes));
  }
  ASSIGN_OR_RETURN(const std::vector<Setting> seeds, SeedsOf(section.Find("seeds")));

  Sweep sweep;
  Shape sizes;
  for (const Setting& axis : axes) {
    sweep.keys.push_back(axis.key);
    sizes.push_back(std::ssize(axis.children));
  }
  const int64_t points = ElementCount(sizes);
  if (const int64_t runs = ElementCount({points, std::max<int64_t>(std::ssize(seeds), 1)});
      runs > kMaxRuns)
    return BadInput(section.origin, ": sweep: expected at most ", kMaxRuns, " runs, found ", runs);
  std::set<fs::path> folders;
  for (int64_t number = 0; number < points; ++number) {
    ASSIGN_OR_RETURN(Sweep::Point point, MakePoint(root, axes, number, seeds, sweep, source.file));
    for (const Sweep::Run& run : point.runs) {
      if (!folders.insert(run.folder).second)
        return BadInput(section.origin,
                        ": sweep: expected each value and seed once, found the run ",
                        run.folder.string(), " twice");
    }
    sweep.points.push_back(std::move(point));
  }
  return sweep;
}

}  // namespace fedflock
