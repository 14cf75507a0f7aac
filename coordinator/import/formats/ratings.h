#pragma once

#include <string_view>

#include "common/status.h"
#include "coordinator/import/formats/columns.h"
#include "coordinator/import/formats/examples.h"

namespace fedflock {

// Reads a table of users, items and ratings, with `options.ratings` set. The one feature is the
// item's number, the target is the rating, and the user is the client.
absl::StatusOr<Examples> ReadRatings(std::string_view text, const TableOptions& options);

}  // namespace fedflock
