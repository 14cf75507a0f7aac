#pragma once

#include <string_view>

#include "common/status.h"
#include "coordinator/import/formats/array.h"

namespace fedflock {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Parses what `numpy.save` writes. The result has passed `CheckArray`, and points into `bytes`.
absl::StatusOr<RawArray> ParseNpy(std::string_view bytes);

}  // namespace fedflock
