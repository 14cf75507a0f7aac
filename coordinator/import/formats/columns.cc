#include "coordinator/import/formats/columns.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/spelling.h"

namespace fedflock {
namespace {

using Names = std::vector<std::string>;

absl::StatusOr<Columns> ChooseColumns(Names names, bool has_index, const TableOptions& options) {
  Columns columns{std::move(names)};
  if (!options.client.empty()) {
    ASSIGN_OR_RETURN(columns.client,
                     Prefixed("data.client", FindColumn(columns.names, has_index, options.client)));
  }
  const int64_t last = std::ssize(columns.names) - 1;
  columns.label = columns.client == last ? last - 1 : last;
  if (!options.label.empty()) {
    ASSIGN_OR_RETURN(columns.label,
                     Prefixed("data.label", FindColumn(columns.names, has_index, options.label)));
  }
  if (columns.label == columns.client) {
    return BadInput("expected two columns for data.label and data.client, found the same one");
  }
  return columns;
}

// For each column of `training`, its place among `names`. Only the client's may be absent, as -1.
absl::StatusOr<std::vector<int64_t>> MatchColumns(const Names& names, const Columns& training) {
  const int64_t count = std::ssize(training.names);
  const bool lacks_client = training.client >= 0 && std::ssize(names) == count - 1;
  const bool by_name = HasHeader(names) && HasHeader(training.names);
  // Columns of one name pair up in their order. So do all, where there are no names to go by.
  std::multimap<std::string_view, int64_t> unmatched;
  for (int64_t column = 0; column < std::ssize(names); ++column) {
    unmatched.emplace(by_name ? std::string_view(names[column]) : "", column);
  }
  if (!lacks_client && std::ssize(names) != count) {
    return BadInput("expected ", count, " columns, as in the training table, found ", names.size());
  }
  std::vector<int64_t> places(count, -1);
  for (int64_t column = 0; column < count; ++column) {
    if (lacks_client && column == training.client) continue;
    const std::string_view name = by_name ? std::string_view(training.names[column]) : "";
    const auto match = unmatched.lower_bound(name);
    if (match == unmatched.end() || match->first != name) {
      return BadInput("found no column `", name, "`, which the training table has; ",
                      SuggestName(name, names));
    }
    places[column] = match->second;
    unmatched.erase(match);
  }
  return places;
}

std::vector<int64_t> FeatureColumns(const Columns& columns) {
  std::vector<int64_t> features(columns.names.size());
  absl::c_iota(features, 0);
  std::erase(features, columns.label);
  std::erase(features, columns.client);
  return features;
}

}  // namespace

std::string ColumnName(std::string_view text) {
  std::string name = absl::StrReplaceAll(text, {{"\u00a0", " "}});
  absl::RemoveExtraAsciiWhitespace(&name);
  std::ranges::replace_if(name, absl::ascii_isspace, ' ');
  return Printable(absl::AsciiStrToLower(name));
}

std::optional<int64_t> ColumnIndex(std::string_view key, int64_t count) {
  int64_t index = 0;
  if (!absl::SimpleAtoi(key, &index) || index < -count || index >= count) return std::nullopt;
  return index < 0 ? index + count : index;
}

bool HasHeader(const Names& names) { return !names.back().empty(); }

absl::StatusOr<int64_t> FindColumn(const Names& names, bool has_index, std::string_view key) {
  const std::string name = ColumnName(key);
  const std::optional<int64_t> numbered = ColumnIndex(key, std::ssize(names));
  const int64_t named = absl::c_find(names, name) - names.begin();
  const int64_t matches = absl::c_count(names, name);
  if (matches > 1) {
    return BadInput("expected one column named ", Quoted(key), ", found ", matches);
  }
  if (matches == 1 && numbered && *numbered != named) {
    return BadInput(Quoted(key), " is ambiguous: it is the name of column ", named,
                    " and the index of `", names[*numbered], "`. Give a name that is not a number");
  }
  if (matches == 1) return named;
  if (numbered && has_index && !key.starts_with('-')) {
    return BadInput(Quoted(key), " is ambiguous: it may or may not count the unnamed first column.",
                    " Give the column's name");
  }
  if (numbered) return *numbered;
  if (int64_t number = 0; !HasHeader(names) || absl::SimpleAtoi(key, &number)) {
    return BadInput("expected an index from 0 to ", names.size() - 1,
                    HasHeader(names) ? " or a name" : ", as the table has no header", ", found ",
                    Quoted(key));
  }
  return BadInput("no column is named ", Quoted(key), "; ", SuggestName(name, names));
}

absl::StatusOr<ColumnRoles> AssignColumns(Names names, bool has_index,
                                          const TableOptions& options) {
  ColumnRoles roles;
  if (options.training.names.empty()) {
    if (const size_t least = options.client.empty() ? 2 : 3; names.size() < least) {
      return BadInput("expected at least ", least, " columns, so that one is a feature, found ",
                      names.size());
    }
    ASSIGN_OR_RETURN(roles.columns, ChooseColumns(std::move(names), has_index, options));
    roles.features = FeatureColumns(roles.columns);
    return roles;
  }
  if (names.empty()) return BadInput("expected named columns, found only an index");
  ASSIGN_OR_RETURN(const auto places, MatchColumns(names, options.training));
  roles.columns = {std::move(names), places[options.training.label]};
  if (options.test_clients && options.training.client >= 0) {
    roles.columns.client = places[options.training.client];
  }
  for (const int64_t column : FeatureColumns(options.training)) {
    roles.features.push_back(places[column]);
  }
  return roles;
}

}  // namespace fedflock
