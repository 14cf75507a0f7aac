#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/status.h"
#include "coordinator/import/formats/columns.h"

namespace fedflock {

struct RatingColumns {
  int64_t user = -1;
  int64_t item = -1;
  int64_t rating = -1;
};

// Goes by `options`, and then by the header or, if there is none, by position. The arguments are
// those of `AssignColumns`.
absl::StatusOr<RatingColumns> FindRatingColumns(std::vector<std::string> names, bool has_index,
                                                const TableOptions& options);

}  // namespace fedflock
