#include "coordinator/import/formats/csv_cells.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "coordinator/import/formats/examples.h"

namespace fedflock {
namespace {

// Whether the mark at `position` stands as the one in `12,345` does.
bool CouldSeparateThousands(std::string_view cell, size_t position) {
  const size_t start = cell[0] == '-' || cell[0] == '+' ? 1 : 0;
  const std::string_view after = cell.substr(position + 1);
  return position > start && position - start <= 3 && cell[start] != '0' && after.size() == 3 &&
         std::ranges::all_of(after, absl::ascii_isdigit);
}

bool IsAnyOf(std::string_view cell, std::initializer_list<std::string_view> spellings) {
  return std::ranges::any_of(
      spellings, [&](std::string_view spelling) { return absl::EqualsIgnoreCase(cell, spelling); });
}

bool IsAlwaysMissing(std::string_view cell) {
  return IsAnyOf(cell, {"", "?", "na", "<na>", "n/a", "#n/a", "nan", "-nan", "null", "\\n"});
}

absl::Status NotANumber(std::string_view cell) {
  if (IsMissing(cell)) {
    return BadInput("expected a number, found a missing value (",
                    cell.empty() ? "an empty cell" : Quoted(cell), "). Fill it in or drop the row");
  }
  if (CellValue(cell)) {
    return BadInput("expected a finite number that fits float32, found ", Quoted(cell));
  }
  return BadInput("expected a number, found ", Quoted(cell),
                  std::ranges::any_of(cell, absl::ascii_isdigit)
                      ? ". Write plain numbers, with no units or thousands separators"
                      : "");
}

}  // namespace

std::optional<double> CellValue(std::string_view cell) {
  double value = 0;
  if (absl::SimpleAtod(cell, &value)) return value;
  // U+2212 is the typographic minus sign.
  if (cell.find_first_of(",\xe2") != std::string_view::npos &&
      absl::SimpleAtod(absl::StrReplaceAll(cell, {{",", "."}, {"\u2212", "-"}}), &value)) {
    return value;
  }
  if (absl::EqualsIgnoreCase(cell, "true")) return 1;
  if (absl::EqualsIgnoreCase(cell, "false")) return 0;
  return std::nullopt;
}

bool IsNumber(std::string_view cell) { return !std::isnan(CellValue(cell).value_or(NAN)); }

bool LooksNumeric(std::string_view cell) {
  return IsNumber(cell) ||
         (std::ranges::any_of(cell, absl::ascii_isdigit) && std::ranges::all_of(cell, [](char c) {
            return absl::ascii_isascii(c) && !absl::ascii_isalpha(c);
          }));
}

bool IsWord(std::string_view cell) { return !LooksNumeric(cell) && !IsMissing(cell); }

bool IsMissing(std::string_view cell) { return IsAlwaysMissing(cell) || IsPlaceholder(cell); }

bool IsPlaceholder(std::string_view cell) { return IsAnyOf(cell, {"-", ".", "none"}); }

MissingValues::MissingValues(const pb::Data& keys)
    : words_(keys.missing().begin(), keys.missing().end()) {
  for (const std::string& word : words_) {
    if (const auto value = CellValue(word)) numbers_.push_back(*value);
  }
}

bool MissingValues::Has(std::string_view cell) const {
  return IsAlwaysMissing(cell) || std::ranges::contains(words_, cell) ||
         (!numbers_.empty() && Has(static_cast<float>(CellValue(cell).value_or(NAN))));
}

void CellCounts::Add(std::string_view cell) {
  if (IsNumber(cell)) {
    ++numbers;
  } else if (!IsMissing(cell)) {
    ++words;
  }
}

absl::StatusOr<float> NumberReader::Read(std::string_view cell, int64_t line) {
  const auto value = static_cast<float>(CellValue(cell).value_or(NAN));
  if (!std::isfinite(value)) return NotANumber(cell);
  RETURN_IF_ERROR(Note(cell, line));
  return value;
}

absl::Status NumberReader::Note(std::string_view cell, int64_t line) {
  const size_t position =
      std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; }) - cell.begin();
  if (position == cell.size()) return absl::OkStatus();
  if (mark_ == 0) {
    mark_ = cell[position];
    marked_cell_ = cell;
    marked_line_ = line;
    // Only the locales that put semicolons between cells put points between thousands.
    mark_is_decimal_ = mark_ == '.' && delimiter_ != ';';
  }
  if (cell[position] != mark_) {
    return BadInput("expected the decimal mark of ", Quoted(marked_cell_), " on line ",
                    marked_line_, ", found ", Quoted(cell),
                    ". Use one decimal mark, and no thousands separators");
  }
  mark_is_decimal_ = mark_is_decimal_ || !CouldSeparateThousands(cell, position);
  return absl::OkStatus();
}

absl::Status NumberReader::Finish() const {
  if (mark_ == 0 || mark_is_decimal_) return absl::OkStatus();
  return BadInput("line ", marked_line_, ": ", Quoted(marked_cell_),
                  " is ambiguous: its mark may start decimals or separate thousands. Save the "
                  "table with commas between cells, decimal points and no thousands separators");
}

bool IsTotal(std::string_view cell) {
  return absl::EqualsIgnoreCase(cell, "total") || absl::EqualsIgnoreCase(cell, "grand total") ||
         absl::EqualsIgnoreCase(cell, "subtotal");
}

}  // namespace fedflock
