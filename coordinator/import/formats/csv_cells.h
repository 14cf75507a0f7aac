#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/status.h"

namespace fedflock {

// The value of a number with either decimal mark, or of `true` or `false`. It may not be finite.
std::optional<double> CellValue(std::string_view cell);

// Whether `cell` is one of the usual ways to write that there is no value.
bool IsMissing(std::string_view cell);

// Reads the numbers of one table, and makes sure that it is clear what their commas and points
// mean.
class NumberReader {
 public:
  explicit NumberReader(char delimiter) : delimiter_(delimiter) {}

  absl::StatusOr<float> Read(std::string_view cell, int64_t line);
  // Fails if every mark that was read could separate thousands.
  absl::Status Finish() const;

 private:
  absl::Status NoteMark(std::string_view cell, size_t position, int64_t line);

  char delimiter_;
  // The first number with a mark.
  char mark_ = 0;
  std::string marked_cell_;
  int64_t marked_line_ = 0;
  bool mark_is_decimal_ = false;
};

}  // namespace fedflock
