#pragma once

#include <algorithm>
#include <cstdint>

namespace fedflock {

// How many short tasks ahead a loop asks for memory that lies anywhere.
inline constexpr int64_t kPrefetchAhead = 6;

// Asks for the start of a range. The processor fetches the rest of a long one by itself.
inline void Prefetch(const void* start, int64_t bytes) {
  constexpr int64_t kLineBytes = 64;
  constexpr int64_t kMaxBytes = 1024;
  const char* first = static_cast<const char*>(start);
  const char* last = first + std::min(bytes, kMaxBytes) - 1;
  for (const char* line = first; line < last; line += kLineBytes) __builtin_prefetch(line);
  __builtin_prefetch(last);
}

}  // namespace fedflock
