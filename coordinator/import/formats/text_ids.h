#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/status.h"

namespace fedflock {

// `NumberClients` for ids that a table gives as text. They sort by value if all are numbers. Two
// that look like spellings of one name are an error.
absl::StatusOr<std::vector<int32_t>> NumberTextClients(const std::vector<std::string>& ids);

}  // namespace fedflock
