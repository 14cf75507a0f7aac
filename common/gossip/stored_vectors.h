#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/data/safetensors.h"

namespace fedflock {

template <typename T>
TensorView VectorView(const std::vector<T>& values) {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, int32_t> ||
                std::is_same_v<T, int64_t>);
  constexpr DType kInteger = sizeof(T) == sizeof(int32_t) ? DType::kI32 : DType::kI64;
  return {std::is_integral_v<T> ? kInteger : DType::kF32, {std::ssize(values)}, BytesOf<T>(values)};
}

// Copies what `VectorView` stored. Returns false if `file` has no such tensor.
template <typename T>
bool CopyVector(const TensorFile& file, std::string_view name, std::vector<T>& values) {
  const auto found = file.tensors.find(name);
  if (found == file.tensors.end() || found->second.type != VectorView(values).type) return false;
  const absl::Span<const T> stored = found->second.As<T>();
  values.assign(stored.begin(), stored.end());
  return true;
}

// Whether `offsets` cuts `items` items into `lists` lists.
inline bool AreOffsets(const std::vector<int64_t>& offsets, int64_t lists, int64_t items) {
  return std::ssize(offsets) == lists + 1 && offsets.front() == 0 && offsets.back() == items &&
         std::ranges::is_sorted(offsets);
}

}  // namespace fedflock
