#include "coordinator/import/formats/csv.h"

#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "coordinator/import/formats/csv_cells.h"
#include "coordinator/import/formats/csv_layout.h"
#include "coordinator/import/formats/csv_rows.h"

namespace fedflock {
namespace {

// An index is dropped, so it must not be a feature that has lost its name.
absl::Status CheckIndex(const CsvLayout& layout, const CsvRows& row) {
  for (const std::string_view cell : absl::MakeSpan(row.cells()).first(layout.index_columns)) {
    if (const double value = CellValue(cell).value_or(0); value != std::trunc(value)) {
      return BadInput("line ", row.line(), ": expected a row number in the unnamed column, found ",
                      Quoted(cell), ". Name the column or remove it");
    }
  }
  return absl::OkStatus();
}

// Refuses the rows that would pass for examples with new categories or clients.
absl::Status CheckIsExample(const CsvLayout& layout, const ColumnRoles& roles, const CsvRows& row) {
  const std::vector<std::string_view>& cells = row.cells();
  if (std::equal(layout.header.begin(), layout.header.end(), cells.begin()) &&
      absl::c_any_of(layout.header, IsWord)) {
    return BadInput(
        "line ", row.line(),
        ": expected an example, found the header again. Remove it, or if both are examples, "
        "set data.header to false");
  }
  if (row.width() == 1 && layout.names.size() > 2 && IsWord(cells[0])) {
    return BadInput("line ", row.line(), ": expected an example, found only ", Quoted(cells[0]),
                    ". Remove the line, or if it is an example, write `?` in its empty cells");
  }
  for (int64_t cell = 0; cell < row.width(); ++cell) {
    const int64_t column = cell - layout.index_columns;
    if (IsTotal(cells[cell]) && (column < 0 || !roles.categorical[column])) {
      return BadInput(
          "line ", row.line(), ": expected an example, found a row of totals. Remove it",
          column < 0 ? "" : ", or if the word is a category, list its column in data.categorical");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadCsv(const TableFile& file, TableBuilder& table) {
  ASSIGN_OR_RETURN(const CsvLayout layout, FindCsvLayout(file.contents, table.options()));
  ASSIGN_OR_RETURN(const auto sinks,
                   table.StartFile(file.name, layout.DataNames(), layout.index_columns > 0));
  NumberReader numbers(layout.delimiter);
  bool first = true;
  RETURN_IF_ERROR(layout.ForEachRow(file.contents, [&](const CsvRows& row) {
    RETURN_IF_ERROR(layout.CheckWidth(row, std::exchange(first, false)));
    RETURN_IF_ERROR(CheckIsExample(layout, table.roles(), row));
    RETURN_IF_ERROR(CheckIndex(layout, row));
    RETURN_IF_ERROR(CheckSize({sinks[0].cells->rows() + 1, std::ssize(sinks)}, sizeof(float)));
    table.AddLine(row.line());
    for (const auto& [column, cells] : sinks) {
      const std::string_view cell = layout.Cell(row, column);
      if (!cells->AddText(cell)) continue;
      if (const absl::Status mark = numbers.Note(cell, row.line()); !mark.ok()) {
        return Prefixed(layout.Place(row, column), mark);
      }
    }
    return absl::OkStatus();
  }));
  return first ? BadInput("expected rows of examples, found only a header") : numbers.Finish();
}

}  // namespace fedflock
