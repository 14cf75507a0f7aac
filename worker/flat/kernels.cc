#include "worker/flat/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "worker/flat/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/flat/kernels.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedflock::HWY_NAMESPACE {
namespace {

// Adding this to a double rounds it to an integer, which then stands in the low bits. AVX2 has no
// instruction that converts between doubles and int64.
constexpr double kRounder = 0x1.8p52;
constexpr auto kRounderBits = std::bit_cast<int64_t>(kRounder);

struct StepLoop {
  UpdateRule rule;
  StepSize<float> size;
  float* gradient;
  float* weights;
  float* first;
  float* second;
  int64_t count;

  template <UpdateRule::Kind kKind>
  HWY_NOINLINE HWY_FLATTEN void operator()() const {
    // A copy, which no store through the pointers can change.
    const StepLoop loop = *this;
#pragma omp simd
    for (int64_t i = 0; i < loop.count; ++i) {
      Descend<kKind>(loop.rule, loop.size, loop.gradient[i], loop.weights[i], loop.first[i],
                     loop.second[i]);
      loop.gradient[i] = 0;
    }
  }
};

template <typename T>
void PresentAll(const T* HWY_RESTRICT in, const float* shift, const float* scale,
                float* HWY_RESTRICT out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = (static_cast<float>(in[i]) - shift[i]) * scale[i];
}

class Kernels final : public FlatKernels {
 public:
  void Step(const UpdateRule& rule, StepSize<float> size, float* gradient, float* weights,
            float* first, float* second, int64_t count) const override {
    WithKind(rule.kind,
             StepLoop{rule, size, gradient, weights, rule.moments() > 0 ? first : weights,
                      rule.moments() > 1 ? second : weights, count});
  }

  void Blend(const float* a, float a_weight, const float* b, float b_weight, float* out,
             int64_t count) const override {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = a[i] * a_weight + b[i] * b_weight;
  }

  void DivideBy(const float* divisors, const int32_t* chosen, float* values,
                int64_t count) const override {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) values[i] /= divisors[chosen[i]];
  }

  double SquaredDistance(const float* a, const float* b, int64_t count) const override {
    // A sum for each place in a line, whatever the width of the vectors.
    std::array<double, kLineFloats> sums{};
    for (int64_t line = 0; line < count; line += kLineFloats) {
#pragma omp simd
      for (int64_t i = 0; i < kLineFloats; ++i) {
        const double offset = a[line + i] - b[line + i];
        sums[i] += offset * offset;
      }
    }
    return std::reduce(sums.begin(), sums.end());
  }

  float LargestChange(const float* values, const float* base, int64_t count) const override {
    // Magnitudes order as their bits do, with infinity and NaN on top.
    int32_t largest = 0;
    for (int64_t i = 0; i < count; ++i) {
      const float change = base == nullptr ? values[i] : values[i] - base[i];
      largest = std::max(largest, std::bit_cast<int32_t>(change) & INT32_MAX);
    }
    return std::bit_cast<float>(largest);
  }

  void AddRounded(const float* values, const float* base, double scale, int64_t* sums,
                  int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) {
      const double change = base == nullptr ? values[i] : double{values[i]} - base[i];
      sums[i] += std::bit_cast<int64_t>(change * scale + kRounder) - kRounderBits;
    }
  }

  void MoveSums(int64_t* HWY_RESTRICT others, int64_t* sums, int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) sums[i] += std::exchange(others[i], 0);
  }

  void TakeSums(int64_t* sums, double scale, float* values, int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) {
      const double sum = std::bit_cast<double>(std::exchange(sums[i], 0) + kRounderBits) - kRounder;
      values[i] = static_cast<float>(sum * scale);
    }
  }

  void Present(const uint8_t* in, const float* shift, const float* scale, float* out,
               int64_t count) const override {
    PresentAll(in, shift, scale, out, count);
  }
  void Present(const float* in, const float* shift, const float* scale, float* out,
               int64_t count) const override {
    PresentAll(in, shift, scale, out, count);
  }

  HWY_FLATTEN void Drop(const float* HWY_RESTRICT in, DropoutRate rate, MaskSpan mask,
                        float* HWY_RESTRICT out, int64_t count, int64_t spans) const override {
    const auto key_low = static_cast<uint32_t>(mask.key);
    const auto key_high = static_cast<uint32_t>(mask.key >> 32);
    for (int64_t span = 0; span < spans; ++span, in += count, out += count, ++mask.first) {
      uint32_t index = mask.first;
      for (int64_t i = 0; i < count; ++i, index += mask.step) {
        const uint32_t bits = DropoutBits(index, key_low, key_high);
        out[i] = in[i] * (bits >= rate.threshold ? rate.scale : 0.0F);
      }
    }
  }
};

const FlatKernels* GetKernels() {
  static const Kernels kKernels;
  return &kKernels;
}

}  // namespace
}  // namespace fedflock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedflock {

HWY_EXPORT(GetKernels);
const FlatKernels& FlatKernels::Get() { return *HWY_DYNAMIC_DISPATCH(GetKernels)(); }

}  // namespace fedflock
#endif
