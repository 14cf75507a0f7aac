#pragma once

#include <cstdint>

namespace fedflock {

// Examples are scored this many at a time, from a block that holds each feature for all of them.
inline constexpr int64_t kBlockRows = 64;

// What the linear learners and k-means compute. Vectors of `size` floats are whole cache lines.
class VectorKernels {
 public:
  enum class Measure : uint8_t { kDot, kSquaredDistance };

  static const VectorKernels& ForThisCpu();
  virtual ~VectorKernels() = default;

  virtual float Compare(Measure measure, const float* a, const float* b, int64_t size) const = 0;
  // The same between `vector` and each row of a block.
  virtual void CompareBlock(Measure measure, const float* vector, const float* block,
                            int64_t features, float* out) const = 0;
  // vector = kept * vector + step * x
  virtual void Move(float* vector, float kept, float step, const float* x, int64_t size) const = 0;
};

}  // namespace fedflock
