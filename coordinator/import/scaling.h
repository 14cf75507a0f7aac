#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "common/data/store.h"
#include "common/status.h"

namespace fedflock {

// Sets `feature_shift` and `feature_scale` to divide each of `features` by `divisor`.
absl::Status DivideFeatures(int64_t features, double divisor, StoreIndex& index);

// Changes them to give each feature mean 0 and deviation 1 over `rows`. A feature that is constant
// there becomes 0, and keeps its scale.
void StandardizeFeatures(const Table& table, absl::Span<const int32_t> rows, StoreIndex& index);

}  // namespace fedflock
