#include "coordinator/import/formats/columns.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/spelling.h"

namespace fedflock {
namespace {

using Names = std::vector<std::string>;
using Places = std::vector<int64_t>;

// Finds the columns that the keys name, in time that is linear even where they name them all.
class ColumnFinder {
 public:
  ColumnFinder(const Names& names, bool has_index) : names_(names), has_index_(has_index) {
    for (int64_t column = 0; column < std::ssize(names); ++column) {
      named_[names[column]].push_back(column);
    }
  }

  absl::StatusOr<int64_t> Find(std::string_view key) const {
    const std::string name = ColumnName(key);
    const std::optional<int64_t> numbered = ColumnIndex(key, std::ssize(names_));
    if (const auto match = named_.find(name); match != named_.end() && !name.empty()) {
      const Places& named = match->second;
      if (named.size() > 1) {
        return BadInput("expected one column named ", Quoted(key), ", found ", named.size());
      }
      if (!numbered || *numbered == named[0]) return named[0];
      return BadInput(Quoted(key), " is ambiguous: it is the name of column ", named[0],
                      " and the index of `", names_[*numbered],
                      "`. Give a name that is not a number");
    }
    if (numbered && has_index_ && !key.starts_with('-')) {
      return BadInput(Quoted(key),
                      " is ambiguous: it may or may not count the unnamed first column.",
                      " Give the column's name");
    }
    if (numbered) return *numbered;
    if (int64_t number = 0; !HasHeader(names_) || absl::SimpleAtoi(key, &number)) {
      return BadInput("expected an index from 0 to ", names_.size() - 1,
                      HasHeader(names_) ? " or a name" : ", as the table has no header", ", found ",
                      Quoted(key));
    }
    return BadInput("no column is named ", Quoted(key), "; ", SuggestName(name, names_));
  }

  // Sets `chosen` for each, which must not be set yet.
  absl::StatusOr<Places> FindAll(const google::protobuf::RepeatedPtrField<std::string>& keys,
                                 std::vector<bool>& chosen) const {
    Places columns;
    for (const std::string& key : keys) {
      ASSIGN_OR_RETURN(const int64_t column, Find(key));
      if (chosen[column]) return BadInput("found ", Quoted(key), " a second time");
      chosen[column] = true;
      columns.push_back(column);
    }
    return columns;
  }

 private:
  const Names& names_;
  bool has_index_;
  absl::flat_hash_map<std::string_view, Places> named_;
};

// The last of the columns that no key names.
absl::StatusOr<int64_t> DefaultLabel(const Names& names, const Places& unnamed) {
  if (unnamed.empty()) return BadInput("found no column left for the label. Name it in data.label");
  // Beside a `z`, a `y` is a coordinate.
  const bool has_z = absl::c_linear_search(names, "z");
  const auto is_likely = [&](int64_t at) {
    return IsLabelName(names[at]) || (names[at] == "y" && !has_z);
  };
  const auto likely = absl::c_find_if(unnamed, is_likely);
  if (likely == unnamed.end() || is_likely(unnamed.back())) return unnamed.back();
  return BadInput("the label is ambiguous: it may be `", names[*likely], "` or the last column, `",
                  names[unnamed.back()], "`. Name it in data.label");
}

absl::StatusOr<ColumnRoles> ChooseColumns(const Names& names, bool has_index,
                                          const TableOptions& options) {
  const pb::Data& keys = *options.keys;
  const ColumnFinder finder(names, has_index);
  ColumnRoles roles{.columns = {names}, .categorical = std::vector<bool>(names.size())};
  Columns& columns = roles.columns;
  std::vector<bool> named(names.size());
  RETURN_IF_ERROR(
      Prefixed("data.categorical", finder.FindAll(keys.categorical(), roles.categorical).status()));
  ASSIGN_OR_RETURN(const Places dropped, Prefixed("data.drop", finder.FindAll(keys.drop(), named)));
  ASSIGN_OR_RETURN(roles.features,
                   Prefixed("data.features", finder.FindAll(keys.features(), named)));
  if (!options.client.empty()) {
    ASSIGN_OR_RETURN(columns.client, Prefixed("data.client", finder.Find(options.client)));
    named[columns.client] = true;
  }
  if (!options.label.empty()) {
    ASSIGN_OR_RETURN(columns.label, Prefixed("data.label", finder.Find(options.label)));
    named[columns.label] = true;
    if (columns.label == columns.client) {
      return BadInput("expected two columns for data.label and data.client, found the same one");
    }
    if (absl::c_linear_search(dropped, columns.label)) {
      return BadInput("data.drop: expected features, found the label ", Quoted(options.label));
    }
  }
  Places unnamed;
  for (int64_t column = 0; column < std::ssize(names); ++column) {
    if (!named[column]) unnamed.push_back(column);
  }
  if (options.label.empty() && !keys.reconstruct() && !keys.has_text()) {
    ASSIGN_OR_RETURN(columns.label, DefaultLabel(names, unnamed));
    unnamed.pop_back();
  }
  if (roles.features.empty()) roles.features = std::move(unnamed);
  if (!roles.features.empty()) return roles;
  return BadInput("expected a column of features, found none among the table's ", names.size());
}

// For each column of `training`, its place among `names`, or -1.
absl::StatusOr<Places> MatchColumns(const Names& names, const Columns& training,
                                    const pb::Data& keys) {
  const int64_t count = std::ssize(training.names);
  Places places(count, -1);
  if (!HasHeader(names) || !HasHeader(training.names)) {
    const bool lacks_client = training.client >= 0 && std::ssize(names) == count - 1;
    if (!lacks_client && std::ssize(names) != count) {
      return BadInput("expected ", count, " columns, as in the first training table, found ",
                      names.size());
    }
    for (int64_t column = 0, place = 0; column < count; ++column) {
      if (!lacks_client || column != training.client) places[column] = place++;
    }
    return places;
  }
  // Columns of one name pair up in their order.
  std::multimap<std::string_view, int64_t> unmatched;
  for (int64_t column = 0; column < std::ssize(names); ++column) {
    unmatched.emplace(names[column], column);
  }
  for (int64_t column = 0; column < count; ++column) {
    const auto match = unmatched.lower_bound(training.names[column]);
    if (match == unmatched.end() || match->first != training.names[column]) continue;
    places[column] = match->second;
    unmatched.erase(match);
  }
  if (unmatched.empty() || !keys.features().empty()) return places;
  const std::string_view extra = unmatched.begin()->first;
  return BadInput("found the column `", extra,
                  "`, which the first training table lacks. Remove it, or list those to read in "
                  "data.features; ",
                  SuggestName(extra, training.names));
}

// The roles that the columns `names` have in the training table.
absl::StatusOr<ColumnRoles> FollowTraining(const Names& names, const TableOptions& options) {
  const Columns& training = options.training;
  ASSIGN_OR_RETURN(const ColumnRoles first,
                   ChooseColumns(training.names, /*has_index=*/false, options));
  ASSIGN_OR_RETURN(const Places places, MatchColumns(names, training, *options.keys));
  const auto place = [&](int64_t column) -> absl::StatusOr<int64_t> {
    if (places[column] >= 0) return places[column];
    return BadInput("found no ", ColumnText(training.names[column], column),
                    ", which the first training table has");
  };
  ColumnRoles roles{.columns = {names}, .categorical = std::vector<bool>(names.size())};
  if (training.label >= 0) {
    ASSIGN_OR_RETURN(roles.columns.label, place(training.label));
  }
  if (options.test_clients && training.client >= 0) roles.columns.client = places[training.client];
  for (const int64_t column : first.features) {
    ASSIGN_OR_RETURN(roles.features.emplace_back(), place(column));
  }
  for (size_t column = 0; column < places.size(); ++column) {
    if (places[column] >= 0) roles.categorical[places[column]] = first.categorical[column];
  }
  return roles;
}

}  // namespace

std::string ColumnName(std::string_view text) {
  std::string name = absl::StrReplaceAll(text, {{"\u00a0", " "}});
  absl::RemoveExtraAsciiWhitespace(&name);
  std::ranges::replace_if(name, absl::ascii_isspace, ' ');
  return Printable(absl::AsciiStrToLower(name));
}

// pandas calls the index `Unnamed: 0` once it has read the table back.
bool IsIndexName(std::string_view name) {
  return name.empty() || name.starts_with("unnamed: ") || name.starts_with("__index_level_");
}

bool IsLabelName(std::string_view name) {
  return name == "label" || name == "labels" || name == "target" || name == "class";
}

std::string ColumnText(std::string_view name, int64_t column) {
  return name.empty() ? absl::StrCat("column ", column, " (from 0)") : "column " + Quoted(name);
}

std::optional<int64_t> ColumnIndex(std::string_view key, int64_t count) {
  int64_t index = 0;
  if (!absl::SimpleAtoi(key, &index) || index < -count || index >= count) return std::nullopt;
  return index < 0 ? index + count : index;
}

bool HasHeader(const Names& names) { return !names.back().empty(); }

absl::StatusOr<int64_t> FindColumn(const Names& names, bool has_index, std::string_view key) {
  return ColumnFinder(names, has_index).Find(key);
}

absl::StatusOr<ColumnRoles> AssignColumns(const Names& names, bool has_index,
                                          const TableOptions& options) {
  if (names.empty()) return BadInput("expected named columns, found only an index");
  return options.training.names.empty() ? ChooseColumns(names, has_index, options)
                                        : FollowTraining(names, options);
}

}  // namespace fedflock
