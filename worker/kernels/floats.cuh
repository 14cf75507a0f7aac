#pragma once

#include "worker/kernels/intrinsics.cuh"
#include "worker/kernels/shapes.h"

namespace fedflock::kernels {

// Up to four neighbouring values, which one access moves. In memory each has `kBytes`: 4 for fp32,
// 2 for bf16, and 1 for a whole number.
template <int kCount>
struct Floats {
  float at[kCount];

  template <int kBytes = 4>
  static FEDFLOCK_INLINE Floats Load(const void* base, int64_t index, bool wanted = true) {
    uint32_t words[4];
    LoadWords<kBytes * kCount>(static_cast<const char*>(base) + index * kBytes, words, wanted);
    return Of([&](int i) {
      if (kBytes == 1) return static_cast<float>(words[0] >> 8 * i & 0xff);
      if (kBytes == 2) return FloatOf(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000);
      return FloatOf(words[i]);
    });
  }

  template <int kBytes = 4>
  FEDFLOCK_INLINE void Store(void* base, int64_t index) const {
    uint32_t words[4];
    FEDFLOCK_UNROLL
    for (int i = 0; i < Groups(kCount * kBytes, 4); ++i)
      words[i] = kBytes == 4 ? BitsOf(at[i]) : PackBf16(at[2 * i], at[Min(2 * i + 1, kCount - 1)]);
    StoreWords<kBytes * kCount>(words, static_cast<char*>(base) + index * kBytes);
  }

  template <typename Value>
  static FEDFLOCK_INLINE Floats Of(Value value) {
    Floats floats;
    FEDFLOCK_UNROLL
    for (int i = 0; i < kCount; ++i) floats.at[i] = value(i);
    return floats;
  }

  FEDFLOCK_INLINE float operator[](int i) const { return at[i]; }
  FEDFLOCK_INLINE Floats operator+(const Floats& other) const {
    return Of([&](int i) { return at[i] + other[i]; });
  }
  FEDFLOCK_INLINE Floats operator-(const Floats& other) const {
    return Of([&](int i) { return at[i] - other[i]; });
  }
  FEDFLOCK_INLINE Floats operator*(const Floats& other) const {
    return Of([&](int i) { return at[i] * other[i]; });
  }
  FEDFLOCK_INLINE Floats operator*(float factor) const {
    return Of([&](int i) { return at[i] * factor; });
  }
};

FEDFLOCK_INLINE int Lane() { return static_cast<int>(ThreadInBlock() % kWarpSize); }

// Every lane gets the same bits.
FEDFLOCK_INLINE float WarpSum(float value) {
  FEDFLOCK_UNROLL
  for (int mask = 1; mask < kWarpSize; mask *= 2) value += FloatOf(Exchange(BitsOf(value), mask));
  return value;
}

// The first of several values that is the largest, or as in PyTorch, one that is not a number.
template <int kCount>
class Largest {
 public:
  Largest() = default;
  FEDFLOCK_INLINE Largest(const Floats<kCount>& first, uint32_t choice) : values(first) {
    FEDFLOCK_UNROLL
    for (int i = 0; i < kCount; ++i) bytes_[i] = choice << 8 * i;
  }

  FEDFLOCK_INLINE void Offer(const Floats<kCount>& offered, uint32_t choice) {
    FEDFLOCK_UNROLL
    for (int i = 0; i < kCount; ++i) {
      bytes_[i] = offered[i] > values[i] ? choice << 8 * i : bytes_[i];
      values.at[i] = Larger(values[i], offered[i]);
    }
  }

  // A byte for each.
  FEDFLOCK_INLINE uint32_t choices() const {
    uint32_t all = 0;
    FEDFLOCK_UNROLL
    for (const uint32_t byte : bytes_) all |= byte;
    return all;
  }

  Floats<kCount> values;

 private:
  uint32_t bytes_[kCount];
};

// Zero wherever `choice` is not the one that `Largest` made.
template <int kCount>
FEDFLOCK_INLINE Floats<kCount> Chosen(const Floats<kCount>& values, uint32_t choices,
                                      uint32_t choice) {
  return Floats<kCount>::Of(
      [&](int i) { return (choices >> 8 * i & 0xff) == choice ? values[i] : 0.0F; });
}

}  // namespace fedflock::kernels
