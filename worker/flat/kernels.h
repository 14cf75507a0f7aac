#pragma once

#include <array>
#include <cstdint>
#include <new>
#include <vector>

#include "worker/flat/formulas.h"

namespace fedflock {

// Aligns to a cache line. Highway's allocator would return null where memory runs out.
template <typename T>
struct LineAllocator {
  using value_type = T;
  static constexpr std::align_val_t kLine{64};

  LineAllocator() = default;
  template <typename Other>
  explicit LineAllocator(const LineAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(::operator new(count * sizeof(T), kLine)); }
  void deallocate(T* values, size_t /*count*/) { ::operator delete(values, kLine); }
  bool operator==(const LineAllocator&) const = default;
};

template <typename T>
using AlignedBuffer = std::vector<T, LineAllocator<T>>;
using FloatBuffer = AlignedBuffer<float>;

// Element i of a span is element first + i * step of the mask that `key` draws.
struct MaskSpan {
  uint64_t key = 0;
  uint32_t first = 0;
  uint32_t step = 1;
};

// Loops over `count` elements of host memory. But for the noise, they round each operation by
// itself, so every CPU gives the same bits. A null `base` or `b` of a distance stands for zeros.
class FlatKernels {
 public:
  // The set for the widest vectors that this CPU has.
  static const FlatKernels& Get();
  virtual ~FlatKernels() = default;

  // One step of `Descend`, which leaves the gradient zero.
  virtual void Step(const UpdateRule& rule, StepSize<float> size, float* gradient, float* weights,
                    float* first, float* second, int64_t count) const = 0;

  // out = a * a_weight + b * b_weight, where `out` may be `a`.
  virtual void Blend(const float* a, float a_weight, const float* b, float b_weight, float* out,
                     int64_t count) const = 0;

  // out[i] = values[places[i]]
  virtual void Gather(const float* values, const int32_t* places, float* out,
                      int64_t count) const = 0;

  // values[i] /= divisors[chosen[i]]
  virtual void DivideBy(const float* divisors, const int32_t* chosen, float* values,
                        int64_t count) const = 0;

  // The sum of (a - b)^2, for a `count` of whole cache lines.
  virtual double SquaredDistance(const float* a, const float* b, int64_t count) const = 0;
  // The largest |values - base|: not finite where any is not.
  virtual float LargestChange(const float* values, const float* base, int64_t count) const = 0;
  // sums += round((values - base) * scale), which must lie within 2^51.
  virtual void AddRounded(const float* values, const float* base, double scale, int64_t* sums,
                          int64_t count) const = 0;
  // sums += others, which become zero.
  virtual void MoveSums(int64_t* others, int64_t* sums, int64_t count) const = 0;
  // values = sums * scale. The sums must lie within 2^51, and become zero.
  virtual void TakeSums(int64_t* sums, double scale, float* values, int64_t count) const = 0;

  // In the next four, `numbers` holds the number of each element in the model, or -1 for one that
  // takes no part and stays zero. Given a `key`, each element draws its own bits from it.
  virtual void Uniforms(const int32_t* numbers, uint64_t key, float* out, int64_t count) const = 0;
  // values += deviation * normal noise, by the Box-Muller transform of the uniforms of two keys.
  // `count` is whole cache lines.
  virtual void AddNoise(const int32_t* numbers, std::array<uint64_t, 2> keys, float deviation,
                        float* values, int64_t count) const = 0;
  // Rounds at random to `top` + 1 levels, from the least of the values to the largest.
  virtual void Quantize(const int32_t* numbers, uint64_t key, float top, float* values,
                        int64_t count) const = 0;
  // Zeroes all but the `kept` largest magnitudes. Among equals the lowest numbers stay.
  virtual void KeepLargest(const int32_t* numbers, int64_t kept, float* values,
                           int64_t count) const = 0;

  // For each column of a matrix of `count` columns, in whole cache lines: the mean of its values
  // without the `trim` lowest and highest.
  virtual void TrimmedMeans(const float* matrix, int64_t rows, int64_t trim, float* out,
                            int64_t count) const = 0;

  // out = (in - shift) * scale
  virtual void Present(const uint8_t* in, const float* shift, const float* scale, float* out,
                       int64_t count) const = 0;
  virtual void Present(const float* in, const float* shift, const float* scale, float* out,
                       int64_t count) const = 0;

  // out = in * mask, for `spans` adjacent spans of `count`, each starting one further in the mask.
  virtual void Drop(const float* in, DropoutRate rate, MaskSpan mask, float* out, int64_t count,
                    int64_t spans) const = 0;
};

}  // namespace fedflock
