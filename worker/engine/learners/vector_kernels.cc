#include "worker/engine/learners/vector_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/learners/vector_kernels.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "worker/engine/native/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedflock::HWY_NAMESPACE {
namespace {

using Measure = VectorKernels::Measure;

HWY_INLINE Vector AddTerm(Measure measure, Vector a, Vector b, Vector sum) {
  return measure == Measure::kDot ? hn::MulAdd(a, b, sum) : hn::MulAdd(a - b, a - b, sum);
}

class Kernels final : public VectorKernels {
 public:
  float Compare(Measure measure, const float* a, const float* b, int64_t size) const override {
    Vector sum = Zeros();
    for (int64_t i = 0; i < size; i += kLanes) sum = AddTerm(measure, Get(a + i), Get(b + i), sum);
    return hn::ReduceSum(kFloats, sum);
  }

  void CompareBlock(Measure measure, const float* vector, const float* block, int64_t features,
                    float* out) const override {
    constexpr int64_t kVectors = kBlockRows / kLanes;
    Vector sums[kVectors];
    for (Vector& sum : sums) sum = Zeros();
    for (int64_t feature = 0; feature < features; ++feature, block += kBlockRows) {
      const Vector value = Splat(vector[feature]);
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kVectors; ++i)
        sums[i] = AddTerm(measure, value, Get(block + i * kLanes), sums[i]);
    }
    for (int64_t i = 0; i < kVectors; ++i) Put(sums[i], out + i * kLanes);
  }

  void Move(float* vector, float kept, float step, const float* x, int64_t size) const override {
    for (int64_t i = 0; i < size; i += kLanes) {
      Put(hn::MulAdd(Splat(step), Get(x + i), Splat(kept) * Get(vector + i)), vector + i);
    }
  }
};

const VectorKernels* GetVectorKernels() {
  static const Kernels kKernels;
  return &kKernels;
}

}  // namespace
}  // namespace fedflock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedflock {

HWY_EXPORT(GetVectorKernels);
const VectorKernels& VectorKernels::ForThisCpu() {
  return *HWY_DYNAMIC_DISPATCH(GetVectorKernels)();
}

}  // namespace fedflock
#endif
