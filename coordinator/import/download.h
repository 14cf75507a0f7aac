#pragma once

#include <cstdint>
#include <string>

#include "common/status.h"

namespace fedflock {

// Fetches `url` into memory. It fails, in bounded time, if the transfer stalls or passes
// `max_bytes`.
absl::StatusOr<std::string> Download(const std::string& url, int64_t max_bytes);

}  // namespace fedflock
