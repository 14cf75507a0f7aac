#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "coordinator/import/formats/examples.h"

namespace fedflock {

struct TableOptions {
  // Columns by name or index; empty if not given.
  std::string label;
  std::string client;
  // For a test table, the columns of the training table, which it must match.
  Columns training;
};

// What each column of a table is for.
struct ColumnRoles {
  Columns columns;
  // In the order in which they are stored.
  std::vector<int64_t> features;
};

// The form in which names are compared and shown.
std::string ColumnName(std::string_view text);

// The column that `key` numbers, if any. Negative numbers count from the end.
std::optional<int64_t> ColumnIndex(std::string_view key, int64_t count);

// `names` is as in `Columns`. `has_index` says that the file has an unnamed index before them.
absl::StatusOr<ColumnRoles> AssignColumns(std::vector<std::string> names, bool has_index,
                                          const TableOptions& options);

}  // namespace fedflock
