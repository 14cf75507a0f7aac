#include "coordinator/import/formats/records.h"

#include <cfloat>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "coordinator/import/formats/csv_rows.h"
#include "coordinator/import/formats/csv_sample.h"
#include "coordinator/import/formats/examples.h"
#include "coordinator/import/formats/gzip.h"
#include "coordinator/import/formats/lines.h"

namespace fedflock {
namespace {

// A row that cannot be split is left for `ForEachRecord` to report.
std::vector<SampleRow> FirstRows(std::string_view text, char delimiter) {
  return TakeSample(text, delimiter).value_or(std::vector<SampleRow>());
}

int64_t CountNumbers(const SampleRow& row) { return absl::c_count_if(row.cells, IsNumber); }

// The column of each field, or nothing if `row` is no header.
absl::StatusOr<std::vector<int64_t>> NamedColumns(const SampleRow& row,
                                                  absl::Span<const RecordField> fields) {
  std::vector<std::string> names(row.cells.size());
  absl::c_transform(row.cells, names.begin(), BareName);
  std::vector<int64_t> columns;
  for (const RecordField& field : fields) {
    const auto name = absl::c_find_first_of(field.names, names);
    if (name == field.names.end() && !field.optional) return std::vector<int64_t>();
    columns.push_back(name == field.names.end() ? -1 : absl::c_find(names, *name) - names.begin());
  }
  for (const int64_t column : columns) {
    if (column >= 0 && absl::c_count(names, names[column]) > 1) {
      return BadInput("expected one column named ", Quoted(row.cells[column]), ", found more");
    }
  }
  return columns;
}

}  // namespace

std::string BareName(std::string_view cell) {
  std::string name = absl::AsciiStrToLower(cell.substr(0, cell.find_first_of("([")));
  std::erase_if(name, [](char c) { return !absl::ascii_isalnum(c); });
  return name;
}

absl::StatusOr<RecordText> ReadRecordText(const fs::path& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  std::string storage;
  ASSIGN_OR_RETURN(std::string_view rest,
                   Prefixed(path.string(), Gunzipped(file.bytes(), storage)));
  if (absl::StrContains(rest, '\0')) {
    return BadInput(path.string(), ": expected UTF-8 text, found UTF-16 or binary data");
  }
  absl::ConsumePrefix(&rest, kUtf8Mark);
  RecordText text;
  text.rows.reserve(rest.size() + 1);
  for (bool above_rows = true; !rest.empty(); text.rows.push_back('\n')) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    absl::ConsumePrefix(&rest, "\r");
    absl::ConsumePrefix(&rest, "\n");
    const std::string_view words = absl::StripAsciiWhitespace(line);
    // Excel may start a file with the line `sep=;`.
    if (words.empty() || words.starts_with("sep=")) continue;
    if (words[0] != '#' && words[0] != '%') {
      text.rows.append(line.substr(0, line.find(" # ")));
      above_rows = false;
    } else if (above_rows) {
      text.comments.emplace_back(words.substr(1));
    }
  }
  return text;
}

absl::StatusOr<RecordLayout> FindRecordLayout(const RecordText& text,
                                              absl::Span<const RecordField> fields) {
  RecordLayout layout{.delimiter = GuessDelimiter(text.rows).delimiter};
  const std::vector<SampleRow> rows = FirstRows(text.rows, layout.delimiter);
  if (rows.empty()) return layout;
  layout.numeric =
      rows.size() > 1 && std::all_of(rows.begin() + 1, rows.end(), [](const SampleRow& row) {
        return CountNumbers(row) == std::ssize(row.cells);
      });
  const auto is_data = [](const SampleRow& row) { return CountNumbers(row) >= 2; };
  std::vector<SampleRow> candidates(rows.begin(), absl::c_find_if(rows, is_data));
  // `numpy.savetxt` writes its header as a comment.
  if (!text.comments.empty()) {
    const std::vector<SampleRow> comment = FirstRows(text.comments.back(), layout.delimiter);
    if (!comment.empty() && comment[0].cells.size() == rows[0].cells.size()) {
      candidates.push_back({0, comment[0].cells});
    }
  }
  for (const SampleRow& row : candidates) {
    ASSIGN_OR_RETURN(layout.columns, NamedColumns(row, fields));
    if (layout.columns.empty()) continue;
    layout.width = std::ssize(row.cells);
    layout.header_line = row.line;
    break;
  }
  return layout;
}

absl::Status ForEachRecord(const RecordText& text, const RecordLayout& layout,
                           absl::FunctionRef<absl::Status(RecordCells, int64_t line)> visit) {
  std::vector<std::string_view> fields;
  const auto visit_row = [&](const CsvRows& row) {
    const RecordCells cells = row.cells();
    if (layout.columns.empty()) return visit(cells.first(row.width()), row.line());
    if (std::ssize(cells) < layout.width || row.width() > layout.width) {
      return BadInput("expected the header's ", layout.width, " columns, found ", row.width());
    }
    if (IsTotal(cells[0]) && !std::ranges::contains(layout.columns, 0))
      return BadInput("expected data, found a row of totals. Remove it");
    fields.clear();
    for (const int64_t column : layout.columns) {
      if (column >= 0) fields.push_back(cells[column]);
    }
    return visit(fields, row.line());
  };
  for (CsvRows rows(text.rows, layout.delimiter);;) {
    ASSIGN_OR_RETURN(const bool found, rows.Next());
    if (!found) return absl::OkStatus();
    if (rows.line() <= layout.header_line) continue;
    if (const absl::Status status = visit_row(rows); !status.ok()) {
      return Prefixed(absl::StrCat("line ", rows.line()), status);
    }
  }
}

std::optional<int64_t> WholeNumber(std::string_view cell) {
  double value = 0;
  const bool whole =
      absl::SimpleAtod(cell, &value) && value >= 0 && value <= 0x1p53 && value == std::trunc(value);
  return whole ? std::optional(static_cast<int64_t>(value)) : std::nullopt;
}

absl::StatusOr<double> ReadAmount(std::string_view what, std::string_view cell, int64_t line,
                                  NumberReader& numbers) {
  const double value = CellValue(cell).value_or(NAN);
  if (!(value >= 0 && value <= FLT_MAX)) {
    return BadInput("expected ", what, " that is a finite number, 0 or more, found ",
                    cell.empty() ? "an empty cell" : Quoted(cell));
  }
  RETURN_IF_ERROR(numbers.Read(cell, line).status());
  return value;
}

}  // namespace fedflock
