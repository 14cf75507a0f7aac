#pragma once

#include <optional>
#include <string_view>

#include "common/files.h"
#include "common/status.h"
#include "coordinator/import/formats/array.h"

namespace fedflock {

// Whether a file that starts with `head` is IDX, the format of MNIST.
bool IsIdx(std::string_view head);

// The result has passed `CheckArray`, and points into `bytes`.
absl::StatusOr<RawArray> ParseIdx(std::string_view bytes);

// The labels file that goes with `images` by custom, if its name follows the custom.
std::optional<fs::path> IdxLabelsPath(const fs::path& images);

}  // namespace fedflock
