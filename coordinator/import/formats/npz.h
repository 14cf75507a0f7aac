#pragma once

#include <string_view>

#include "common/status.h"
#include "coordinator/import/formats/examples.h"

namespace fedflock {

// Reads the arrays `x`, `y` and, if it is there, `client`. Others are not decompressed.
absl::StatusOr<Examples> ReadNpz(std::string_view bytes);

}  // namespace fedflock
