#pragma once

#include <cstdint>
#include <string_view>

#include "common/status.h"

namespace fedflock {

// Reads a size such as `8GB` or `1.5GiB`. Decimal and binary units both mean what they say.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

// What a store of blobs is trimmed to: $FEDFLOCK_CACHE_LIMIT, or else 20 GB.
absl::StatusOr<int64_t> CacheLimit();

}  // namespace fedflock
