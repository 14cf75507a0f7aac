#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

namespace arrow::csv {
class BlockParser;
}

namespace fedflock {

// Splits text into rows of cells. Titles and bad rows differ in width from the rest, and messages
// need the line, so only runs of regular lines are parsed as a block, and the others one by one.
class CsvRows {
 public:
  // The delimiter that stands for `::`.
  static constexpr char kTwoColons = '\x1f';

  // The delimiter ' ' stands for any run of spaces and tabs. `text` must outlive the object.
  CsvRows(std::string_view text, char delimiter);
  ~CsvRows();

  // Moves to the next row that has a non-empty cell. Returns false at the end.
  absl::StatusOr<bool> Next();

  // Unquoted and trimmed. They last until `Next` is called again.
  const std::vector<std::string_view>& cells() const { return cells_; }
  // The number of cells, without the empty ones at the end.
  int64_t width() const { return width_; }
  // Where the row starts, from 1.
  int64_t line() const { return line_; }

 private:
  absl::Status AppendLine();
  bool Parse(int32_t rows, int32_t columns);
  bool ParseBlock();
  absl::Status ParseRow();

  std::string_view rest_;
  char delimiter_;
  // The lines that are being parsed.
  std::string lines_;
  std::unique_ptr<arrow::csv::BlockParser> parser_;
  // Their cells, row by row. A gap within a run of spaces is a null view.
  std::vector<std::string_view> parsed_;
  int32_t parsed_columns_ = 0;
  size_t next_parsed_ = 0;
  // The columns that the parser found in the last row that was not empty.
  int32_t columns_ = 0;
  // No block starts before this line, because one that held it was irregular.
  int64_t next_block_line_ = 0;
  std::vector<std::string_view> cells_;
  int64_t width_ = 0;
  int64_t line_ = 0;
  int64_t lines_read_ = 0;
};

}  // namespace fedflock
