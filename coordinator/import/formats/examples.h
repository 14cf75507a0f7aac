#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/shape.h"
#include "common/status.h"

namespace fedflock {

// The store numbers rows with 32 bits.
inline constexpr int64_t kMaxRows = INT32_MAX;
// For a file that is converted in memory, this bounds its decompressed contents, and its features
// as stored.
inline constexpr int64_t kMaxBytes = int64_t{16} << 30;

// The columns of a table, without any unnamed index.
struct Columns {
  // In lower case. All are empty where there is no header.
  std::vector<std::string> names;
  int64_t label = -1;
  // -1 if there is none.
  int64_t client = -1;
  // One line of whatever else a test file's reader must know of the training file.
  std::string learned;
};

// A column of ids.
struct IdColumn {
  // For each row, the place of its id in `ids`.
  std::vector<int32_t> numbers;
  // The distinct ids in sorted order, as `Printable` text.
  std::vector<std::string> ids;
};

// The rows of a file that is read whole, in its order. A missing feature is NaN.
struct Examples {
  // Of `x`: the rows, then at least one more dimension.
  Shape shape;
  std::variant<std::vector<uint8_t>, std::vector<float>> x;
  // The same number of targets for each row.
  std::vector<float> y;
  // Empty if the file names none.
  IdColumn clients;
  // For ratings, the distinct ids of the items in the same form.
  std::vector<std::string> item_ids;
  // The default of `divide_by`.
  int64_t divisor = 1;
  // Empty unless the file is a table.
  Columns columns;
};

// Refuses an array that is empty or past the limits above. `shape` starts with the rows.
absl::Status CheckSize(absl::Span<const int64_t> shape, int64_t value_bytes);

// Text from a file as valid UTF-8 on one line.
std::string Printable(std::string_view text);
// The same in backquotes, and cut short enough for a message.
std::string Quoted(std::string_view text);

// Replaces each id by its rank among the distinct ids.
template <typename Id>
std::vector<int32_t> NumberClients(const std::vector<Id>& ids) {
  std::vector<Id> sorted;
  // A client's rows are usually adjacent, which leaves little to sort.
  std::ranges::unique_copy(ids, std::back_inserter(sorted));
  std::ranges::sort(sorted);
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  std::vector<int32_t> numbers;
  numbers.reserve(ids.size());
  for (const Id& id : ids) numbers.push_back(std::ranges::lower_bound(sorted, id) - sorted.begin());
  return numbers;
}

// Adds the ids to `numbers`, which come from `NumberClients`. `id_at` spells that of a row.
IdColumn WithIds(std::vector<int32_t> numbers, absl::FunctionRef<std::string(int64_t)> id_at);

}  // namespace fedflock
