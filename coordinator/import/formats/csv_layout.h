#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "coordinator/import/formats/columns.h"

namespace fedflock {

struct CsvLayout {
  char delimiter = ',';
  // One for each column, as `ColumnName` spells them. All are empty where there is no header.
  std::vector<std::string> names;
  // How many columns at the start are an unnamed index, and no data.
  int64_t index_columns = 0;
  // The data starts after this line.
  int64_t preamble_line = 0;
};

// Works out the layout from the first rows. Where they are ambiguous, the error says why.
absl::StatusOr<CsvLayout> FindCsvLayout(std::string_view text, const TableOptions& options);

}  // namespace fedflock
