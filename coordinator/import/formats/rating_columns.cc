#include "coordinator/import/formats/rating_columns.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace fedflock {
namespace {

using Names = std::vector<std::string>;

// The usual names, as `Stem` spells them. Where a table has several, the earliest here wins.
constexpr std::string_view kUserNames[] = {"user",   "customer", "reviewer",
                                           "client", "u",        "username"};
constexpr std::string_view kItemNames[] = {"item", "movie", "product", "book", "business",
                                           "isbn", "asin",  "i",       "title"};
constexpr std::string_view kRatingNames[] = {"rating", "bookrating", "score", "stars", "overall"};
constexpr std::string_view kTimeNames[] = {"timestamp", "time", "date", "datetime"};

// `user_id`, `user-id`, `userid` and RecBole's `user_id:token` all give `user`.
std::string Stem(std::string_view name) {
  std::string letters(name.substr(0, name.find(':')));
  std::erase_if(letters, [](char c) { return !absl::ascii_isalnum(c); });
  return std::string(absl::StripSuffix(letters, "id"));
}

// Hands out each column of a table at most once.
class ColumnPool {
 public:
  ColumnPool(const Names& names, bool has_index) : names_(names), has_index_(has_index) {
    for (int64_t column = 0; column < std::ssize(names); ++column) free_.push_back(column);
  }

  // An empty `key` leaves `column` as it is.
  absl::Status TakeByKey(std::string_view key, int64_t& column) {
    if (key.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(column, FindColumn(names_, has_index_, key));
    if (std::erase(free_, column) > 0) return absl::OkStatus();
    return BadInput("expected a column other than that of data.client, found the same one");
  }

  // Leaves `column` as it is if it is chosen already, or if no name matches.
  absl::Status TakeByName(absl::Span<const std::string_view> stems, int64_t& column) {
    for (const std::string_view stem : stems) {
      if (column >= 0) break;
      for (const int64_t candidate : free_) {
        if (Stem(names_[candidate]) != stem) continue;
        if (column >= 0) {
          return BadInput("the columns `", names_[column], "` and `", names_[candidate],
                          "` are ambiguous. Rename or remove one");
        }
        column = candidate;
      }
    }
    std::erase(free_, column);
    return absl::OkStatus();
  }

  int64_t TakeFirst() {
    const int64_t column = free_.front();
    free_.erase(free_.begin());
    return column;
  }

  // The one column that is left besides times, or -1.
  int64_t Leftover() {
    std::erase_if(free_, [&](int64_t column) {
      return absl::c_linear_search(kTimeNames, Stem(names_[column]));
    });
    return free_.size() == 1 ? free_[0] : -1;
  }

 private:
  const Names& names_;
  bool has_index_;
  std::vector<int64_t> free_;
};

}  // namespace

absl::StatusOr<RatingColumns> FindRatingColumns(Names names, bool has_index,
                                                const TableOptions& options) {
  if (names.size() < 3) {
    return BadInput("expected at least 3 columns, for a user, an item and a rating, found ",
                    names.size());
  }
  if (!HasHeader(names) && names.size() == options.training.names.size()) {
    names = options.training.names;
  }
  RatingColumns columns;
  ColumnPool pool(names, has_index);
  RETURN_IF_ERROR(Prefixed("data.client", pool.TakeByKey(options.client, columns.user)));
  RETURN_IF_ERROR(Prefixed("data.label", pool.TakeByKey(options.label, columns.rating)));
  if (!HasHeader(names)) {
    for (int64_t* column : {&columns.user, &columns.item, &columns.rating}) {
      if (*column < 0) *column = pool.TakeFirst();
    }
    return columns;
  }
  RETURN_IF_ERROR(pool.TakeByName(kUserNames, columns.user));
  RETURN_IF_ERROR(pool.TakeByName(kRatingNames, columns.rating));
  RETURN_IF_ERROR(pool.TakeByName(kItemNames, columns.item));
  if (columns.item < 0) columns.item = pool.Leftover();
  const auto absent = [&](std::string_view name, std::string_view fix) {
    return BadInput("expected a column named `", name, "` or the like, found ",
                    Quoted(absl::StrJoin(names, ", ")), ". ", fix);
  };
  if (columns.user < 0) return absent("user", "Name the users' column in data.client");
  if (columns.rating < 0) return absent("rating", "Name the ratings' column in data.label");
  if (columns.item < 0) return absent("item", "Rename the items' column");
  return columns;
}

}  // namespace fedflock
