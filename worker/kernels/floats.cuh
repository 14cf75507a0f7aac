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
  static FEDFLOCK_INLINE Floats Load(const void* base, int64_t index) {
    uint32_t words[4];
    LoadWords<kBytes * kCount>(static_cast<const char*>(base) + index * kBytes, words);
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
struct Largest {
  Floats<kCount> values = Floats<kCount>::Of([](int) { return FloatOf(0xff800000); });
  // A byte for each.
  uint32_t choices = 0;

  FEDFLOCK_INLINE void Offer(const Floats<kCount>& offered, uint32_t choice) {
    FEDFLOCK_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const bool wins = offered[i] > values[i] || offered[i] != offered[i];
      values.at[i] = wins ? offered[i] : values[i];
      choices = wins ? (choices & ~(0xffU << 8 * i)) | choice << 8 * i : choices;
    }
  }
};

// Zero wherever `choice` is not the one that `Largest` made.
template <int kCount>
FEDFLOCK_INLINE Floats<kCount> Chosen(const Floats<kCount>& values, uint32_t choices,
                                      uint32_t choice) {
  return Floats<kCount>::Of(
      [&](int i) { return (choices >> 8 * i & 0xff) == choice ? values[i] : 0.0F; });
}

}  // namespace fedflock::kernels
