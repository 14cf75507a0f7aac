#include "coordinator/import/formats/ratings.h"

#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "coordinator/import/formats/csv_cells.h"
#include "coordinator/import/formats/csv_layout.h"
#include "coordinator/import/formats/csv_rows.h"
#include "coordinator/import/formats/rating_columns.h"
#include "coordinator/import/formats/text_ids.h"

namespace fedflock {
namespace {

// An item's number is stored as a float32, which holds this many exactly.
constexpr int64_t kMaxItems = 1 << 24;

// Among numbers, `#REF!` or `1.200` would silently add an id or merge two. A plain code may stand
// there, as an ISBN that ends in X does.
bool IsSpoiledNumber(const std::string& id) {
  if (const auto value = CellValue(id)) return std::fmod(*value, 1) != 0;
  return !absl::c_all_of(id, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; });
}

absl::StatusOr<IdColumn> FinishIds(IdCollector collector) {
  ASSIGN_OR_RETURN(IdColumn column, std::move(collector).Finish());
  const int64_t numbers =
      absl::c_count_if(column.ids, [](const auto& id) { return CellValue(id).has_value(); });
  const auto spoiled = absl::c_find_if(column.ids, IsSpoiledNumber);
  if (10 * numbers < 9 * std::ssize(column.ids) || spoiled == column.ids.end()) return column;
  const auto row = absl::c_find(column.numbers, spoiled - column.ids.begin());
  return BadInput("row ", row - column.numbers.begin(),
                  " (from 0): expected a whole number with no ",
                  "thousands separators, as most ids are numbers, found `", *spoiled, "`");
}

// Each row's item number. Those of `known` keep theirs, and the others follow in sorted order.
absl::StatusOr<std::vector<float>> NumberItems(const IdColumn& items,
                                               const std::vector<std::string>& known) {
  std::vector<int32_t> numbers = FindIds(items.ids, known);
  int64_t count = std::ssize(known);
  for (int32_t& number : numbers) {
    if (number < 0) number = count++;
  }
  if (count > kMaxItems) return BadInput("expected at most ", kMaxItems, " items, found ", count);
  std::vector<float> x;
  x.reserve(items.numbers.size());
  for (const int32_t item : items.numbers) x.push_back(numbers[item]);
  return x;
}

// Collects the rows of a table of ratings.
class RatingsBuilder {
 public:
  RatingsBuilder(const CsvLayout& layout, RatingColumns columns)
      : layout_(layout), columns_(columns), numbers_(layout.delimiter) {}

  absl::Status Add(const CsvRows& row) {
    RETURN_IF_ERROR(layout_.CheckWidth(row, /*first=*/ratings_.empty()));
    RETURN_IF_ERROR(CheckSize({std::ssize(ratings_) + 1}, sizeof(float)));
    RETURN_IF_ERROR(AddId(row, columns_.user, "a user", users_));
    RETURN_IF_ERROR(AddId(row, columns_.item, "an item", items_));
    const auto rating = numbers_.Read(layout_.Cell(row, columns_.rating), row.line());
    if (!rating.ok()) return Prefixed(layout_.Place(row, columns_.rating), rating.status());
    ratings_.push_back(*rating);
    return absl::OkStatus();
  }

  absl::StatusOr<Examples> Finish(const std::vector<std::string>& training_items) && {
    if (ratings_.empty()) return BadInput("expected rows of ratings, found only a header");
    RETURN_IF_ERROR(numbers_.Finish());
    Examples examples{.shape = {std::ssize(ratings_), 1},
                      .y = std::move(ratings_),
                      .columns = {layout_.DataNames(), columns_.rating, columns_.user}};
    ASSIGN_OR_RETURN(examples.clients, Prefixed("users", FinishIds(std::move(users_))));
    ASSIGN_OR_RETURN(IdColumn items, Prefixed("items", FinishIds(std::move(items_))));
    ASSIGN_OR_RETURN(examples.x, NumberItems(items, training_items));
    examples.item_ids = std::move(items.ids);
    return examples;
  }

 private:
  absl::Status AddId(const CsvRows& row, int64_t column, std::string_view owner,
                     IdCollector& ids) const {
    const std::string_view id = layout_.Cell(row, column);
    if (!ids.Add(id) || !IsMissing(id)) return absl::OkStatus();
    return BadInput(layout_.Place(row, column), ": expected the id of ", owner, ", found ",
                    id.empty() ? "an empty cell" : "the missing value " + Quoted(id));
  }

  const CsvLayout& layout_;
  RatingColumns columns_;
  NumberReader numbers_;
  IdCollector users_;
  IdCollector items_;
  std::vector<float> ratings_;
};

}  // namespace

absl::StatusOr<Examples> ReadRatings(std::string_view text, const TableOptions& options) {
  ASSIGN_OR_RETURN(const CsvLayout layout, FindCsvLayout(text, options));
  ASSIGN_OR_RETURN(const RatingColumns columns,
                   FindRatingColumns(layout.DataNames(), layout.index_columns > 0, options));
  RatingsBuilder ratings(layout, columns);
  RETURN_IF_ERROR(layout.ForEachRow(text, [&](const CsvRows& row) { return ratings.Add(row); }));
  return std::move(ratings).Finish(options.training_items);
}

}  // namespace fedflock
