#pragma once

#include <cstdint>
#include <vector>

#include "common/random.h"

namespace fedflock {

// Gives each client `each` different classes, so that every class has a client, and returns the
// clients of each class. It needs each <= classes <= clients * each.
std::vector<std::vector<int32_t>> DrawClassHolders(int64_t classes, int64_t clients, int64_t each,
                                                   RandomStream& random);

}  // namespace fedflock
