#include "coordinator/import/formats/csv_layout.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "coordinator/import/formats/columns.h"
#include "coordinator/import/formats/csv_cells.h"
#include "coordinator/import/formats/csv_rows.h"

namespace fedflock {
namespace {

// Enough to see past any titles.
constexpr size_t kSampleRows = 100;
constexpr int64_t kSampleCells = 1'000'000;

struct Row {
  int64_t line = 0;
  // Without the empty ones at the end, and without a comment's `# `.
  std::vector<std::string> cells;
  // With those empty ones.
  size_t full_width = 0;
  bool comment = false;
};

struct Sample {
  char delimiter = ',';
  std::vector<Row> rows;
};

// Stops at a row that cannot be split, unless it is the first; the reader reports that later.
absl::StatusOr<Sample> TakeSample(std::string_view text, char delimiter) {
  Sample sample{delimiter};
  CsvRows rows(text, delimiter);
  for (int64_t cells = 0; sample.rows.size() < kSampleRows && cells < kSampleCells;
       cells += rows.width()) {
    const absl::StatusOr<bool> found = rows.Next();
    if (!found.ok() && sample.rows.empty()) return found.status();
    if (!found.value_or(false)) break;
    Row row{rows.line(),
            {rows.cells().begin(), rows.cells().begin() + rows.width()},
            rows.cells().size()};
    // `numpy.savetxt` writes its header as a comment, and Excel may write a line `sep=;`.
    if (row.cells[0].starts_with("# ")) {
      row.comment = true;
      row.cells[0].erase(0, 2);
    } else if (row.cells[0] == "#" && (delimiter == ' ' || rows.width() == 1)) {
      row.comment = true;
      row.cells.erase(row.cells.begin());
    } else {
      row.comment = row.cells[0].starts_with("sep=");
    }
    sample.rows.push_back(std::move(row));
  }
  return sample;
}

bool IsNumber(const std::string& cell) { return CellValue(cell).has_value(); }

// Whether `cell` is a number or a spoiled one, such as `1.2.3` or `5%`.
bool LooksNumeric(const std::string& cell) {
  return IsNumber(cell) ||
         (absl::c_any_of(cell, absl::ascii_isdigit) && absl::c_all_of(cell, [](char c) {
            return absl::ascii_isascii(c) && !absl::ascii_isalpha(c);
          }));
}

bool IsWord(const std::string& cell) { return !LooksNumeric(cell) && !IsMissing(cell); }

// How well a delimiter suits its sample. The higher pair wins.
using Score = std::pair<int64_t, int64_t>;

// The numbers that it sets apart, and then the rows that it splits.
Score ScoreForNumbers(const Sample& sample) {
  Score score;
  for (const Row& row : sample.rows) {
    if (row.cells.size() < 2) continue;
    score.first += absl::c_count_if(row.cells, IsNumber);
    ++score.second;
  }
  return score;
}

// The rows that could be ratings. Spaces count half, because names and dates hold them too.
Score ScoreForRatings(const Sample& sample) {
  const int64_t rows = absl::c_count_if(sample.rows, [](const Row& row) {
    return row.cells.size() >= 3 && absl::c_any_of(row.cells, IsNumber);
  });
  return {sample.delimiter == ' ' ? rows : 2 * rows, rows > 0 ? 0 : ScoreForNumbers(sample).first};
}

absl::StatusOr<Sample> SampleWithBestDelimiter(std::string_view text, bool ratings) {
  absl::StatusOr<Sample> best = TakeSample(text, ',');
  Score best_score;
  // Commas follow semicolons and tabs so as to lose a tie, as in `1,5;2,5`.
  for (const char delimiter : {CsvRows::kTwoColons, '\t', ';', '|', ',', ' '}) {
    absl::StatusOr<Sample> sample = TakeSample(text, delimiter);
    if (!sample.ok()) continue;
    const Score score = ratings ? ScoreForRatings(*sample) : ScoreForNumbers(*sample);
    if (score <= best_score) continue;
    best_score = score;
    best = std::move(sample);
  }
  return best;
}

// The commonest width of the rows that hold numbers. A tie goes to the widest.
size_t TableWidth(const std::vector<Row>& rows) {
  std::map<size_t, int64_t, std::greater<>> counts = {{rows.back().cells.size(), 0}};
  for (const Row& row : rows) {
    if (!row.comment && absl::c_any_of(row.cells, IsNumber)) ++counts[row.cells.size()];
  }
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

// Whether `cells` is pandas' default header, `0,1,2`.
bool CountsFromZero(absl::Span<const std::string> cells) {
  for (size_t column = 0; column < cells.size(); ++column) {
    if (cells[column] != absl::StrCat(column)) return false;
  }
  return true;
}

// Decides about a first row that counts from zero. Data hardly does that in many columns, or in a
// table that has fractions.
absl::StatusOr<bool> IsNumberedHeader(absl::Span<const Row> rows) {
  constexpr size_t kTooManyForChance = 8;
  const size_t width = rows[0].cells.size();
  const bool fractions = absl::c_any_of(rows, [](const Row& row) {
    return absl::c_any_of(row.cells, [](const std::string& cell) {
      return IsNumber(cell) && cell.find_first_of(".,") != std::string::npos;
    });
  });
  if (width >= kTooManyForChance || (width > 2 && fractions)) return true;
  return BadInput("line ", rows[0].line, ": ", Quoted(absl::StrJoin(rows[0].cells, ",")),
                  " is ambiguous: it may be data, or the column numbers that pandas writes. Give "
                  "the table a header of names");
}

// Whether `names` is pandas' default header with an index, a named label or both.
bool IsNumberedHeaderWithExtras(std::vector<std::string> names) {
  const size_t count = names.size();
  if (names[0].empty()) names.erase(names.begin());
  for (const char* label : {"label", "target", "class", "y"}) std::erase(names, label);
  return names.size() < count && CountsFromZero(names);
}

// Whether the first of `rows`, which is as wide as the table, is its header.
absl::StatusOr<bool> IsHeader(absl::Span<const Row> rows, const TableOptions& options) {
  std::vector<std::string> names;
  for (const std::string& cell : rows[0].cells) names.push_back(ColumnName(cell));
  if (names == options.training.names) return true;
  for (const std::string& key : {options.label, options.client}) {
    if (IsWord(key) && absl::c_linear_search(names, ColumnName(key))) return true;
  }
  if (CountsFromZero(names)) return IsNumberedHeader(rows);
  // A client's id may be anything in the data too.
  if (const auto client = ColumnIndex(options.client, std::ssize(names))) {
    names.erase(names.begin() + *client);
  }
  if (absl::c_any_of(names, LooksNumeric)) return IsNumberedHeaderWithExtras(names);
  return absl::c_any_of(names, IsWord);
}

// Whether `row`, which is not as wide as the table, starts as a title does.
bool CouldBeTitle(const Row& row) {
  return IsWord(*absl::c_find_if(row.cells, [](const auto& cell) { return !cell.empty(); }));
}

CsvLayout WithHeader(const Row& header, CsvLayout layout) {
  layout.names.resize(header.cells.size());
  absl::c_transform(header.cells, layout.names.begin(), ColumnName);
  layout.preamble_line = header.line;
  // pandas calls the index `Unnamed: 0` once it has read the table back.
  for (const std::string& name : layout.names) {
    if (!name.empty() && !name.starts_with("unnamed: ")) break;
    ++layout.index_columns;
  }
  return layout;
}

}  // namespace

absl::Status CsvLayout::ForEachRow(std::string_view text,
                                   absl::FunctionRef<absl::Status(const CsvRows&)> visit) const {
  for (CsvRows rows(text, delimiter);;) {
    ASSIGN_OR_RETURN(const bool found, rows.Next());
    if (!found) return absl::OkStatus();
    if (rows.line() > preamble_line) RETURN_IF_ERROR(visit(rows));
  }
}

absl::Status CsvLayout::CheckWidth(const CsvRows& row, bool first) const {
  const int64_t width = std::ssize(names);
  if (std::ssize(row.cells()) >= width && row.width() <= width) return absl::OkStatus();
  return BadInput("line ", row.line(), ": expected ", width, " columns, found ", row.width(),
                  first && !HasHeader(names) ? ". A title is skipped only above a header" : "");
}

std::string CsvLayout::Place(const CsvRows& row, int64_t column) const {
  const std::string& name = names[index_columns + column];
  return absl::StrCat("line ", row.line(), ", column ",
                      name.empty() ? absl::StrCat(column, " (from 0)") : "`" + name + "`");
}

absl::StatusOr<CsvLayout> FindCsvLayout(std::string_view text, const TableOptions& options) {
  ASSIGN_OR_RETURN(const Sample sample, SampleWithBestDelimiter(text, options.ratings));
  if (sample.rows.empty()) return BadInput("expected rows of numbers, found none");
  const size_t width = TableWidth(sample.rows);
  if (width < 2) {
    return BadInput("expected ",
                    options.ratings ? "a user, an item and a rating" : "features and a label",
                    ", separated by commas, semicolons, tabs or spaces, found one column");
  }
  CsvLayout layout{sample.delimiter, std::vector<std::string>(width)};
  bool titled = false;
  for (absl::Span<const Row> rows = sample.rows; !rows.empty(); rows.remove_prefix(1)) {
    const Row& row = rows[0];
    // A header is wider than the data where its last columns have no values.
    if (row.cells.size() >= width &&
        row.cells.size() <= std::max(width, sample.rows.back().full_width)) {
      ASSIGN_OR_RETURN(const bool header, IsHeader(rows, options));
      // Of several comments, only the last can be the header.
      const bool followed_by_data =
          rows.size() > 1 && !rows[1].comment && absl::c_any_of(rows[1].cells, IsNumber);
      if (header && (!row.comment || followed_by_data)) return WithHeader(row, layout);
      if (!row.comment) break;
    } else if (!row.comment) {
      if (!CouldBeTitle(row)) break;
      titled = true;
    }
    // With no header below it, a title may be a spoiled row, so it is left for the reader to
    // refuse.
    if (!titled) layout.preamble_line = row.line;
  }
  return layout;
}

}  // namespace fedflock
