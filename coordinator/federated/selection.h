#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/data/store.h"
#include "common/random.h"

namespace fedflock {

enum class Odds : uint8_t { kEven, kBySize };

// Up to `count` clients that have rows and are `eligible`, drawn one after another without
// replacement, in that order. It looks at every client only where few are left to draw.
std::vector<int64_t> DrawClients(const Store& store, int64_t count, Odds odds,
                                 absl::FunctionRef<bool(int64_t)> eligible, RandomStream& random);

}  // namespace fedflock
