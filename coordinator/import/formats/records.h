#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "common/files.h"
#include "common/status.h"
#include "coordinator/import/formats/csv_cells.h"

// Tables in which each row has the same few fields, such as edge lists and churn traces.
namespace fedflock {

struct RecordText {
  // With its comments removed. Lines keep their numbers.
  std::string rows;
  // The comments above the first row, without their marks.
  std::vector<std::string> comments;
};

// Reads a text file that may be gzipped. A comment is a line that starts with `#` or `%`, or the
// rest of a line from a `#` that has a space on each side.
absl::StatusOr<RecordText> ReadRecordText(const fs::path& path);

// `Start time (s)` gives `starttime`.
std::string BareName(std::string_view cell);

struct RecordField {
  // What a header may call it, best first, as `BareName` gives it.
  std::vector<std::string_view> names;
  // Such fields come last.
  bool optional = false;
};

struct RecordLayout {
  char delimiter = ',';
  // The column of each field, or -1. Empty where there is no header.
  std::vector<int64_t> columns;
  // Of the header.
  int64_t width = 0;
  // The data starts after this line.
  int64_t header_line = 0;
  // Whether the rows near the top, after the first, hold nothing but numbers.
  bool numeric = false;
};

// The header is the first row, or else the last comment, that names the fields. Rows above it are
// titles.
absl::StatusOr<RecordLayout> FindRecordLayout(const RecordText& text,
                                              absl::Span<const RecordField> fields);

using RecordCells = absl::Span<const std::string_view>;

// Calls `visit` for each row of data: with its fields if there is a header, and otherwise with all
// its cells. Errors get the line.
absl::Status ForEachRecord(const RecordText& text, const RecordLayout& layout,
                           absl::FunctionRef<absl::Status(RecordCells, int64_t line)> visit);

// The value of `cell` if it is a whole number from 0 to 2^53.
std::optional<int64_t> WholeNumber(std::string_view cell);

// The value of `cell`, which must be from 0 to float32's largest. `what` names it in an error.
absl::StatusOr<double> ReadAmount(std::string_view what, std::string_view cell, int64_t line,
                                  NumberReader& numbers);

}  // namespace fedflock
