#pragma once

#include <string_view>

#include "common/status.h"
#include "coordinator/import/formats/columns.h"
#include "coordinator/import/formats/examples.h"

namespace fedflock {

// Reads a table of numbers. docs/data.md gives the rules by which its layout is recognised.
absl::StatusOr<Examples> ReadCsv(std::string_view text, const TableOptions& options);

}  // namespace fedflock
