#include "worker/engine/native/pool.h"

#include <algorithm>
#include <vector>

#include "common/shape.h"
#include "worker/flat/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/native/pool.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "worker/engine/native/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedflock::HWY_NAMESPACE {
namespace {

// One window along one axis: the pixels that it covers, and how many a mean divides by.
struct Stretch {
  int64_t begin;
  int64_t end;
  int64_t divisor;
};

Stretch StretchOf(const PoolSpec& spec, int64_t Extent::* axis, int64_t index) {
  const int64_t size = spec.in.image.*axis;
  if (spec.kind == PoolSpec::Kind::kAdaptiveAverage) {
    const int64_t begin = index * size / spec.out.image.*axis;
    const int64_t end = CeilDiv((index + 1) * size, spec.out.image.*axis);
    return {begin, end, end - begin};
  }
  const int64_t first = index * spec.stride.*axis - spec.padding.*axis;
  const int64_t last = std::min(first + spec.kernel.*axis, size + spec.padding.*axis);
  const int64_t begin = std::max<int64_t>(first, 0);
  const int64_t end = std::min(last, size);
  return {begin, end, spec.count_padding ? last - first : end - begin};
}

// The input pixels of each output pixel, as offsets in one example.
class Windows {
 public:
  explicit Windows(const PoolSpec& spec) {
    std::vector<int> uses(spec.in.pixels());
    for (int64_t out_y = 0; out_y < spec.out.image.height; ++out_y) {
      for (int64_t out_x = 0; out_x < spec.out.image.width; ++out_x) {
        const Stretch down = StretchOf(spec, &Extent::height, out_y);
        const Stretch across = StretchOf(spec, &Extent::width, out_x);
        for (int64_t y = down.begin; y < down.end; ++y) {
          for (int64_t x = across.begin; x < across.end; ++x) {
            offsets_.push_back((y * spec.in.image.width + x) * spec.in.pitch);
            ++uses[y * spec.in.image.width + x];
          }
        }
        bounds_.push_back(std::ssize(offsets_));
        shares_.push_back(1 / static_cast<float>(down.divisor * across.divisor));
        const int64_t size = bounds_.back() - bounds_[bounds_.size() - 2];
        common_size_ = shares_.size() == 1 || size == common_size_ ? size : 0;
      }
    }
    tile_ = std::ranges::count(uses, 1) == std::ssize(uses);
  }

  absl::Span<const int64_t> Of(int64_t pixel) const {
    return {&offsets_[bounds_[pixel]], static_cast<size_t>(bounds_[pixel + 1] - bounds_[pixel])};
  }
  float share(int64_t pixel) const { return shares_[pixel]; }
  // The number of pixels that every window has, or 0.
  int64_t common_size() const { return common_size_; }
  // Whether each input pixel is in exactly one window.
  bool tile() const { return tile_; }

 private:
  std::vector<int64_t> offsets_;
  std::vector<int64_t> bounds_{0};
  std::vector<float> shares_;
  int64_t common_size_ = 0;
  bool tile_ = false;
};

// `kSize` is the windows' common size, which lets the compiler unroll them, or 0.
template <bool kMax, int64_t kSize>
class Pool final : public Layer {
 public:
  Pool(const PoolSpec& spec, Windows windows)
      : spec_(spec),
        windows_(std::move(windows)),
        winners_(kMax ? spec.max_rows * spec.out.size() : 0) {}

  void Forward(const Pass& pass, const float* x, float* y) override {
    float* winners = winners_.data();
    ForEachVector(pass.rows, [=](int64_t in, int64_t out, const int64_t* window, int64_t size,
                                 float share) HWY_ATTR {
      Vector result = Get(x + in + window[0]);
      Vector winner = Zeros();
      for (int64_t i = 1; i < size; ++i) {
        const Vector value = Get(x + in + window[i]);
        if constexpr (kMax) {
          // As in PyTorch, the first of equal values wins, and NaN beats all.
          const auto wins = hn::Or(hn::Gt(value, result), hn::IsNaN(value));
          result = hn::IfThenElse(wins, value, result);
          winner = hn::IfThenElse(wins, Splat(static_cast<float>(i)), winner);
        } else {
          result += value;
        }
      }
      Put(kMax ? result : result * Splat(share), y + out);
      if constexpr (kMax) Put(winner, winners + out);
    });
  }

  void Backward(const Pass& pass, const float* /*x*/, const float* /*y*/, float* dy,
                float* dx) override {
    const bool adds = !windows_.tile();
    if (adds) std::fill_n(dx, pass.rows * spec_.in.size(), 0.0F);
    const float* winners = winners_.data();
    ForEachVector(pass.rows, [=](int64_t in, int64_t out, const int64_t* window, int64_t size,
                                 float share) HWY_ATTR {
      const Vector gradient = Get(dy + out);
      const Vector winner = kMax ? Get(winners + out) : Zeros();
      for (int64_t i = 0; i < size; ++i) {
        const Vector part =
            kMax ? hn::IfThenElseZero(hn::Eq(winner, Splat(static_cast<float>(i))), gradient)
                 : gradient * Splat(share);
        float* target = dx + in + window[i];
        Put(adds ? Get(target) + part : part, target);
      }
    });
  }

 private:
  // Visits each vector of the output with its offset, its window, and the offset in the input that
  // the window counts from.
  template <typename Visit>
  HWY_INLINE void ForEachVector(int64_t rows, Visit visit) const {
    const int64_t pitch = spec_.out.pitch;
    const int64_t pixels = spec_.out.pixels();
    const int64_t in_size = spec_.in.size();
    const int64_t* all = windows_.Of(0).data();
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        const int64_t* window = kSize > 0 ? all + pixel * kSize : windows_.Of(pixel).data();
        const int64_t size = kSize > 0 ? kSize : std::ssize(windows_.Of(pixel));
        for (int64_t channel = 0; channel < pitch; channel += kLanes) {
          visit(row * in_size + channel, (row * pixels + pixel) * pitch + channel, window, size,
                windows_.share(pixel));
        }
      }
    }
  }

  const PoolSpec spec_;
  const Windows windows_;
  // For each output, the place of the largest value in its window.
  FloatBuffer winners_;
};

std::unique_ptr<Layer> NewPool(const PoolSpec& spec) {
  Windows windows(spec);
  if (spec.kind != PoolSpec::Kind::kMax)
    return std::make_unique<Pool<false, 0>>(spec, std::move(windows));
  if (windows.common_size() == 4) return std::make_unique<Pool<true, 4>>(spec, std::move(windows));
  return std::make_unique<Pool<true, 0>>(spec, std::move(windows));
}

}  // namespace
}  // namespace fedflock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedflock {

HWY_EXPORT(NewPool);
std::unique_ptr<Layer> MakePool(const PoolSpec& spec) {
  return HWY_DYNAMIC_DISPATCH(NewPool)(spec);
}

}  // namespace fedflock
#endif
