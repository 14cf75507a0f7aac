#include "worker/flat/kernels.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <numbers>
#include <numeric>
#include <utility>

#include "worker/flat/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/flat/kernels.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>
// It must follow the above.
#include <hwy/contrib/math/math-inl.h>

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

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;

HWY_INLINE auto Unnumbered(const int32_t* numbers) {
  return hn::RebindMask(kFloats, hn::IsNegative(hn::LoadU(hn::ScalableTag<int32_t>(), numbers)));
}

float UniformOf(int32_t number, uint64_t key) {
  const auto bits = DropoutBits<uint32_t>(number, key, key >> 32);
  return Midpoint(static_cast<float>(static_cast<int32_t>(bits >> 1)));
}

// Calls `order(i, j)` for the pairs of Batcher's merge exchange, a network that sorts `size` items.
template <typename Order>
void MergeExchange(int64_t size, Order order) {
  const auto top = static_cast<int64_t>(std::bit_ceil<uint64_t>(size) / 2);
  for (int64_t part = top; part > 0; part /= 2) {
    int64_t distance = part;
    int64_t phase = 0;
    for (int64_t merged = top; distance > 0; distance = merged - part, merged /= 2, phase = part) {
      for (int64_t i = 0; i + distance < size; ++i) {
        if ((i & part) == phase) order(i, i + distance);
      }
    }
  }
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

  void Gather(const float* HWY_RESTRICT values, const int32_t* places, float* HWY_RESTRICT out,
              int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) out[i] = values[places[i]];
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
        const double offset = b == nullptr ? a[line + i] : a[line + i] - b[line + i];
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

  HWY_FLATTEN void Uniforms(const int32_t* numbers, uint64_t key, float* out,
                            int64_t count) const override {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = UniformOf(numbers[i], key);
  }

  HWY_FLATTEN void AddNoise(const int32_t* numbers, std::array<uint64_t, 2> keys, float deviation,
                            float* values, int64_t count) const override {
    constexpr int64_t kRun = 32 * kLineFloats;
    std::array<float, kRun> radii;
    std::array<float, kRun> turns;
    for (int64_t first = 0; first < count; first += kRun) {
      const int64_t size = std::min(kRun, count - first);
      Uniforms(numbers + first, keys[0], radii.data(), size);
      Uniforms(numbers + first, keys[1], turns.data(), size);
      for (int64_t i = 0; i < size; i += hn::Lanes(kFloats)) {
        const auto radius = hn::Sqrt(
            hn::Mul(hn::Set(kFloats, -2), hn::Log(kFloats, hn::LoadU(kFloats, &radii[i]))));
        const auto cosine =
            hn::Cos(kFloats, hn::Mul(hn::Set(kFloats, 2 * std::numbers::pi_v<float>),
                                     hn::LoadU(kFloats, &turns[i])));
        const auto noise =
            hn::IfThenZeroElse(Unnumbered(numbers + first + i), hn::Mul(radius, cosine));
        float* out = values + first + i;
        hn::StoreU(hn::MulAdd(noise, hn::Set(kFloats, deviation), hn::LoadU(kFloats, out)), kFloats,
                   out);
      }
    }
  }

  HWY_FLATTEN void Quantize(const int32_t* numbers, uint64_t key, float top, float* values,
                            int64_t count) const override {
    auto lows = hn::Set(kFloats, INFINITY);
    auto highs = hn::Neg(lows);
    for (int64_t i = 0; i < count; i += hn::Lanes(kFloats)) {
      const auto absent = Unnumbered(numbers + i);
      const auto value = hn::LoadU(kFloats, values + i);
      lows = hn::IfThenElse(absent, lows, hn::Min(lows, value));
      highs = hn::IfThenElse(absent, highs, hn::Max(highs, value));
    }
    const float low = hn::ReduceMin(kFloats, lows);
    const float step = (hn::ReduceMax(kFloats, highs) - low) / top;
    const float inverse = 1 / std::max(step, FLT_MIN);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float rounded =
          RoundedAtRandom(values[i], low, step, inverse, top, UniformOf(numbers[i], key));
      values[i] = numbers[i] < 0 ? 0 : rounded;
    }
  }

  void KeepLargest(const int32_t* numbers, int64_t kept, float* values,
                   int64_t count) const override {
    AlignedBuffer<float> magnitudes(count);
    for (int64_t i = 0; i < count; ++i) magnitudes[i] = std::abs(values[i]);
    hwy::VQSelect(magnitudes.data(), count, kept - 1, hwy::SortDescending());
    const float least = magnitudes[kept - 1];
    int64_t surplus = -kept;
    for (int64_t i = 0; i < count; ++i) {
      const bool stays = std::abs(values[i]) >= least;
      values[i] = stays ? values[i] : 0;
      surplus += stays ? 1 : 0;
    }
    if (surplus == 0 || least == 0) return;
    std::vector<std::pair<int32_t, int64_t>> equals;
    for (int64_t i = 0; i < count; ++i) {
      if (std::abs(values[i]) == least) equals.emplace_back(numbers[i], i);
    }
    std::ranges::sort(equals);
    for (const auto& [number, place] : absl::MakeSpan(equals).last(surplus)) values[place] = 0;
  }

  void TrimmedMeans(const float* matrix, int64_t rows, int64_t trim, float* out,
                    int64_t count) const override {
    // All the columns of a tile are sorted at once, a vector at a time.
    constexpr int64_t kTile = 4 * kLineFloats;
    std::vector<std::pair<int32_t, int32_t>> pairs;
    MergeExchange(rows, [&](int64_t i, int64_t j) { pairs.emplace_back(i * kTile, j * kTile); });
    AlignedBuffer<float> tile(rows * kTile);
    for (int64_t first = 0; first < count; first += kTile) {
      const int64_t width = std::min(kTile, count - first);
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(matrix + row * count + first, width, &tile[row * kTile]);
      for (const auto [lower, upper] : pairs) {
        float* HWY_RESTRICT low = &tile[lower];
        float* HWY_RESTRICT high = &tile[upper];
#pragma omp simd
        for (int64_t i = 0; i < kTile; ++i) {
          const float a = low[i];
          const float b = high[i];
          low[i] = a < b ? a : b;
          high[i] = a > b ? a : b;
        }
      }
      std::array<double, kTile> sums{};
      for (int64_t row = trim; row < rows - trim; ++row) {
        for (int64_t i = 0; i < kTile; ++i) sums[i] += tile[row * kTile + i];
      }
      for (int64_t i = 0; i < width; ++i)
        out[first + i] = static_cast<float>(sums[i] / static_cast<double>(rows - 2 * trim));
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
