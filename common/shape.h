#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"

namespace fedflock {

using Shape = std::vector<int64_t>;

// The product of the dimensions. It saturates, so that a comparison with a limit is safe.
inline int64_t ElementCount(absl::Span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count)) return INT64_MAX;
  }
  return count;
}

inline std::string ShapeText(absl::Span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

// Such as "3.2 MB".
inline std::string BytesText(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return absl::StrFormat("%.1f GB", size / 1e9);
  return size >= 1e6 ? absl::StrFormat("%.1f MB", size / 1e6)
                     : absl::StrFormat("%.1f kB", size / 1e3);
}

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace fedflock
