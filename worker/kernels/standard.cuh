#pragma once

// Stands in for the headers of the standard library that kernels include, since NVRTC has none.
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;

namespace std {

using ::floor;
using ::lround;
using ::sqrt;

template <typename T>
inline constexpr bool is_scalar_v = !__is_class(T);

}  // namespace std
