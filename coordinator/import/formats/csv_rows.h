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

// Splits text into rows of cells. It takes one row at a time, because titles and bad rows differ in
// width from the rest, and messages need the line.
class CsvRows {
 public:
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
  absl::Status ParseRow();

  std::string_view rest_;
  char delimiter_;
  std::string row_;
  std::unique_ptr<arrow::csv::BlockParser> parser_;
  std::vector<std::string_view> cells_;
  int64_t width_ = 0;
  int64_t line_ = 0;
  int64_t lines_read_ = 0;
};

}  // namespace fedflock
