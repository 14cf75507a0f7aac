#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/data/safetensors.h"

// Vectors as the tensors of a blob.
namespace fedflock {

template <typename T>
constexpr DType TypeOf() {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, int32_t> ||
                std::is_same_v<T, int64_t>);
  if (std::is_same_v<T, float>) return DType::kF32;
  return std::is_same_v<T, int32_t> ? DType::kI32 : DType::kI64;
}

template <typename T>
TensorView VectorView(const std::vector<T>& values) {
  return {TypeOf<T>(), {std::ssize(values)}, BytesOf<T>(values)};
}

// Sets `values`, a span or a vector, to what `VectorView` stored. Returns false if `file` has no
// such tensor.
template <typename Values>
bool FindVector(const TensorFile& file, std::string_view name, Values& values) {
  using T = Values::value_type;
  const auto found = file.tensors.find(name);
  if (found == file.tensors.end() || found->second.type != TypeOf<T>()) return false;
  const absl::Span<const T> stored = found->second.As<T>();
  if constexpr (std::is_same_v<Values, std::vector<T>>) {
    values.assign(stored.begin(), stored.end());
  } else {
    values = stored;
  }
  return true;
}

// Whether `offsets` cuts `items` items into `lists` lists.
inline bool AreOffsets(absl::Span<const int64_t> offsets, int64_t lists, int64_t items) {
  return std::ssize(offsets) == lists + 1 && offsets.front() == 0 && offsets.back() == items &&
         std::ranges::is_sorted(offsets);
}

}  // namespace fedflock
