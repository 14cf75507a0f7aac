#include "coordinator/import/formats/csv.h"

#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "coordinator/import/formats/csv_cells.h"
#include "coordinator/import/formats/csv_layout.h"
#include "coordinator/import/formats/csv_rows.h"
#include "coordinator/import/formats/text_ids.h"

namespace fedflock {
namespace {

bool IsByte(float value) { return value >= 0 && value <= UINT8_MAX && value == std::trunc(value); }

// In an index or a column of ids, this word would not otherwise be noticed.
bool IsTotal(std::string_view cell) {
  return absl::EqualsIgnoreCase(cell, "total") || absl::EqualsIgnoreCase(cell, "grand total");
}

// Collects the rows of a table.
class TableBuilder {
 public:
  TableBuilder(CsvLayout layout, ColumnRoles roles)
      : layout_(std::move(layout)), roles_(std::move(roles)), numbers_(layout_.delimiter) {}

  absl::Status Add(const CsvRows& row) {
    RETURN_IF_ERROR(layout_.CheckWidth(row, /*first=*/y_.empty()));
    if (absl::c_any_of(row.cells(), IsTotal)) {
      return BadInput("line ", row.line(),
                      ": expected an example, found a row of totals. Remove it");
    }
    RETURN_IF_ERROR(CheckIndex(row));
    RETURN_IF_ERROR(CheckSize({std::ssize(y_) + 1, std::ssize(roles_.features)}, sizeof(float)));
    for (const int64_t column : roles_.features) RETURN_IF_ERROR(AddNumber(row, column, x_));
    RETURN_IF_ERROR(AddNumber(row, roles_.columns.label, y_));
    if (const int64_t client = roles_.columns.client; client >= 0) {
      const std::string_view id = layout_.Cell(row, client);
      if (id.empty()) {
        return BadInput(layout_.Place(row, client), ": expected a client id, found an empty cell");
      }
      ids_.Add(id);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Examples> Finish() && {
    if (y_.empty()) return BadInput("expected rows of numbers, found only a header");
    RETURN_IF_ERROR(numbers_.Finish());
    Examples examples{.shape = {std::ssize(y_), std::ssize(roles_.features)},
                      .y = std::move(y_),
                      .columns = std::move(roles_.columns)};
    ASSIGN_OR_RETURN(examples.clients, Prefixed("clients", std::move(ids_).Finish()));
    if (absl::c_all_of(x_, IsByte)) {
      examples.x = std::vector<uint8_t>(x_.begin(), x_.end());
    } else {
      examples.x = std::move(x_);
    }
    return examples;
  }

 private:
  // Whether the row in hand is the first of a table in which no header was recognised.
  bool MayBeHeader() const { return y_.empty() && !HasHeader(layout_.names); }

  // An index is dropped, so it must not be a feature that has lost its name.
  absl::Status CheckIndex(const CsvRows& row) const {
    for (const std::string_view cell : absl::MakeSpan(row.cells()).first(layout_.index_columns)) {
      if (const double value = CellValue(cell).value_or(0); value != std::trunc(value)) {
        return BadInput("line ", row.line(),
                        ": expected a row number in the unnamed column, found ", Quoted(cell),
                        ". Name the column or remove it");
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddNumber(const CsvRows& row, int64_t column, std::vector<float>& values) {
    const std::string_view cell = layout_.Cell(row, column);
    const absl::StatusOr<float> value = numbers_.Read(cell, row.line());
    if (!value.ok()) {
      return BadInput(layout_.Place(row, column), ": ", value.status().message(),
                      MayBeHeader() && !IsMissing(cell) && !CellValue(cell)
                          ? ". If this line is a header, give the label's name in data.label; if "
                            "it is a title, remove it"
                          : "");
    }
    values.push_back(*value);
    return absl::OkStatus();
  }

  CsvLayout layout_;
  ColumnRoles roles_;
  NumberReader numbers_;
  std::vector<float> x_;
  std::vector<float> y_;
  IdCollector ids_;
};

}  // namespace

absl::StatusOr<Examples> ReadCsv(std::string_view text, const TableOptions& options) {
  ASSIGN_OR_RETURN(const CsvLayout layout, FindCsvLayout(text, options));
  ASSIGN_OR_RETURN(ColumnRoles roles,
                   AssignColumns(layout.DataNames(), layout.index_columns > 0, options));
  TableBuilder table(layout, std::move(roles));
  RETURN_IF_ERROR(layout.ForEachRow(text, [&](const CsvRows& row) { return table.Add(row); }));
  return std::move(table).Finish();
}

}  // namespace fedflock
