#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "proto/experiment.pb.h"

namespace fedflock {

// The value of a number with either decimal mark, or of `true` or `false`. It may not be finite.
std::optional<double> CellValue(std::string_view cell);

bool IsNumber(std::string_view cell);
// Whether `cell` is a number or a spoiled one, such as `1.2.3` or `5%`.
bool LooksNumeric(std::string_view cell);
// Whether it is neither that nor missing.
bool IsWord(std::string_view cell);

// Whether `cell` is one of the usual ways to write that there is no number.
bool IsMissing(std::string_view cell);
// Whether it is one of those that, among words, are words themselves, such as `none`.
bool IsPlaceholder(std::string_view cell);

// What is missing in any column: the usual spellings and `data.missing`, but no placeholder.
class MissingValues {
 public:
  explicit MissingValues(const pb::Data& keys);

  bool Has(std::string_view cell) const;
  bool Has(float number) const { return std::ranges::contains(numbers_, number); }

 private:
  std::vector<std::string> words_;
  std::vector<float> numbers_;
};

struct CellCounts {
  int64_t numbers = 0;
  int64_t words = 0;

  // A missing cell counts as neither.
  void Add(std::string_view cell);
  bool MostlyNumbers() const { return numbers > 0 && numbers >= words; }
};

// Reads the numbers of one table, and makes sure that it is clear what their commas and points
// mean.
class NumberReader {
 public:
  explicit NumberReader(char delimiter) : delimiter_(delimiter) {}

  absl::StatusOr<float> Read(std::string_view cell, int64_t line);
  // For a number that was read some other way.
  absl::Status Note(std::string_view cell, int64_t line);
  // Fails if every mark that was read could separate thousands.
  absl::Status Finish() const;

 private:
  char delimiter_;
  // The first number with a mark.
  char mark_ = 0;
  std::string marked_cell_;
  int64_t marked_line_ = 0;
  bool mark_is_decimal_ = false;
};

// Whether the cell marks a spreadsheet's row of totals.
bool IsTotal(std::string_view cell);

}  // namespace fedflock
