#pragma once

#include <cstdint>
#include <vector>

#include "common/data/store.h"
#include "common/status.h"
#include "coordinator/import/ownership.h"
#include "coordinator/import/table_cache.h"

namespace fedflock {

// Takes a random `fraction` of `rows` out and returns it. Both parts keep their order.
absl::StatusOr<std::vector<int32_t>> HoldOut(double fraction, int64_t seed,
                                             std::vector<int32_t>& rows);

// Takes a random `fraction` of each client's rows out of `training` and returns it. A client keeps
// at least one row. Every row must have an owner.
absl::StatusOr<Ownership> HoldOutOfEachClient(double fraction, int64_t seed, Ownership& training);

// Gives each row of `test` to the client of `train` that has its id.
absl::StatusOr<Ownership> FollowClientIds(const CachedTable& train, const CachedTable& test);

}  // namespace fedflock
