#pragma once

#include <prometheus/registry.h>

#include <memory>
#include <string>
#include <string_view>

#include "common/status.h"

namespace fedflock {

// Serves `registry` at /metrics on `address` until the process ends, and returns the URL.
absl::StatusOr<std::string> ServeMetrics(std::string_view address,
                                         const std::shared_ptr<prometheus::Registry>& registry);

}  // namespace fedflock
