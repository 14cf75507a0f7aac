#pragma once

#include <string>
#include <string_view>

#include "common/status.h"
#include "coordinator/import/formats/examples.h"

namespace fedflock {

// The contents of `file`: itself, or if it is gzipped, its decompressed form, which is put in
// `storage`. Decompression stops, with the rest unchecked, once there are `enough` bytes.
absl::StatusOr<std::string_view> Gunzipped(std::string_view file, std::string& storage,
                                           int64_t enough = INT64_MAX);

}  // namespace fedflock
