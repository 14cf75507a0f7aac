#include "worker/engine/native/norm.h"

#include <algorithm>
#include <cmath>

#include "worker/flat/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/native/norm.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "worker/engine/native/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedflock::HWY_NAMESPACE {
namespace {

using Statistics = NormSpec::Statistics;

// Statistics are held for each row and channel, so that every loop over pixels runs along vectors
// of channels, and only `Pool` knows which of them belong together.
class Norm final : public Layer {
 public:
  explicit Norm(const NormSpec& spec)
      : spec_(spec),
        pitch_(spec.geometry.pitch),
        pixels_(spec.geometry.pixels()),
        mean_(spec.max_rows * pitch_),
        inverse_deviation_(mean_.size()),
        mean_gradient_(mean_.size()),
        mean_product_(mean_.size()) {}

  void Forward(const Pass& pass, const float* x, float* y) override {
    if (spec_.statistics == Statistics::kRunning) {
      for (int64_t row = 0; row < pass.rows; ++row) {
        std::copy_n(pass.running_mean, pitch_, &mean_[row * pitch_]);
        std::copy_n(pass.running_variance, pitch_, &inverse_deviation_[row * pitch_]);
      }
    } else {
      MeasureBatch(pass, x);
    }
    ForEachColumn(pass.rows, [&](int64_t at, int64_t channel, int64_t first) HWY_ATTR {
      const Vector variance = Get(&inverse_deviation_[at]) + Splat(static_cast<float>(spec_.eps));
      const Vector inverse = hn::IfThenElseZero(
          hn::FirstN(kFloats, spec_.geometry.channels - channel), Splat(1) / hn::Sqrt(variance));
      Put(inverse, &inverse_deviation_[at]);
      const Vector mean = Get(&mean_[at]);
      for (int64_t pixel = 0, i = first; pixel < pixels_; ++pixel, i += pitch_) {
        const Vector shift =
            pass.bias == nullptr ? Zeros() : Get(pass.bias + pixel * spec_.affine_stride + channel);
        Put(hn::MulAdd((Get(x + i) - mean) * inverse, Scale(pass, pixel, channel), shift), y + i);
      }
    });
  }

  void Backward(const Pass& pass, const float* x, const float* /*y*/, float* dy,
                float* dx) override {
    if (dx != nullptr) InputGradient(pass, x, dy, dx);
    if (pass.weight_target == nullptr) return;
    ForEachColumn(pass.rows, [&](int64_t at, int64_t channel, int64_t first) HWY_ATTR {
      const Vector mean = Get(&mean_[at]);
      const Vector inverse = Get(&inverse_deviation_[at]);
      Vector weight_sum = Zeros();
      Vector bias_sum = Zeros();
      for (int64_t pixel = 0, i = first; pixel < pixels_; ++pixel, i += pitch_) {
        weight_sum = hn::MulAdd(Get(dy + i), (Get(x + i) - mean) * inverse, weight_sum);
        bias_sum += Get(dy + i);
        if (spec_.affine_stride == 0 && pixel < pixels_ - 1) continue;
        const int64_t offset = pixel * spec_.affine_stride + channel;
        Flush(weight_sum, pass.scale, pass.weight_target + offset);
        if (pass.bias_target != nullptr) Flush(bias_sum, pass.scale, pass.bias_target + offset);
      }
    });
  }

 private:
  // Visits each row's vectors of channels with their offsets in the statistics, in a pixel, and in
  // the batch at the first pixel.
  template <typename Visit>
  HWY_INLINE void ForEachColumn(int64_t rows, Visit visit) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t channel = 0; channel < pitch_; channel += kLanes) {
        visit(row * pitch_ + channel, channel, row * pixels_ * pitch_ + channel);
      }
    }
  }

  HWY_INLINE Vector Scale(const Pass& pass, int64_t pixel, int64_t channel) const {
    return pass.weight == nullptr ? Splat(1)
                                  : Get(pass.weight + pixel * spec_.affine_stride + channel);
  }

  static HWY_INLINE void Flush(Vector& sum, float scale, float* target) {
    Put(hn::MulAdd(sum, Splat(scale), Get(target)), target);
    sum = Zeros();
  }

  // Turns sums over pixels into the mean of all values that share statistics.
  void Pool(int64_t rows, float* sums) const {
    const int64_t channels = spec_.geometry.channels;
    if (spec_.statistics == Statistics::kBatch) {
      for (int64_t channel = 0; channel < pitch_; channel += kLanes) {
        Vector total = Zeros();
        for (int64_t row = 0; row < rows; ++row) total += Get(sums + row * pitch_ + channel);
        total = total / Splat(static_cast<float>(rows * pixels_));
        for (int64_t row = 0; row < rows; ++row) Put(total, sums + row * pitch_ + channel);
      }
      return;
    }
    const int64_t size = channels / spec_.groups;
    for (int64_t row = 0; row < rows; ++row) {
      for (float* group = sums + row * pitch_; group < sums + row * pitch_ + channels;
           group += size) {
        float total = 0;
#pragma omp simd reduction(+ : total)
        for (int64_t i = 0; i < size; ++i) total += group[i];
        std::fill_n(group, size, total / static_cast<float>(size * pixels_));
      }
    }
  }

  // Leaves the variance in `inverse_deviation_`.
  void MeasureBatch(const Pass& pass, const float* x) {
    ForEachColumn(pass.rows, [&](int64_t at, int64_t /*channel*/, int64_t first) HWY_ATTR {
      Vector sum = Zeros();
      for (int64_t pixel = 0; pixel < pixels_; ++pixel) sum += Get(x + first + pixel * pitch_);
      Put(sum, &mean_[at]);
    });
    Pool(pass.rows, mean_.data());
    ForEachColumn(pass.rows, [&](int64_t at, int64_t /*channel*/, int64_t first) HWY_ATTR {
      Vector sum = Zeros();
      for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
        const Vector centered = Get(x + first + pixel * pitch_) - Get(&mean_[at]);
        sum = hn::MulAdd(centered, centered, sum);
      }
      Put(sum, &inverse_deviation_[at]);
    });
    Pool(pass.rows, inverse_deviation_.data());

    if (pass.running_mean == nullptr) return;
    const auto count = static_cast<float>(pass.rows * pixels_);
    const auto momentum = static_cast<float>(spec_.momentum);
    for (int64_t c = 0; c < spec_.geometry.channels; ++c) {
      pass.running_mean[c] = (1 - momentum) * pass.running_mean[c] + momentum * mean_[c];
      pass.running_variance[c] = (1 - momentum) * pass.running_variance[c] +
                                 momentum * inverse_deviation_[c] * count / (count - 1);
    }
  }

  // With z the normalised value and g its gradient, dx = (g - mean(g) - z mean(g z)) / deviation.
  void InputGradient(const Pass& pass, const float* x, const float* dy, float* dx) {
    ForEachColumn(pass.rows, [&](int64_t at, int64_t channel, int64_t first) HWY_ATTR {
      const Vector mean = Get(&mean_[at]);
      Vector gradients = Zeros();
      Vector products = Zeros();
      for (int64_t pixel = 0, i = first; pixel < pixels_; ++pixel, i += pitch_) {
        const Vector g = Get(dy + i) * Scale(pass, pixel, channel);
        gradients += g;
        products = hn::MulAdd(g, Get(x + i) - mean, products);
      }
      Put(gradients, &mean_gradient_[at]);
      Put(products * Get(&inverse_deviation_[at]), &mean_product_[at]);
    });
    Pool(pass.rows, mean_gradient_.data());
    Pool(pass.rows, mean_product_.data());
    ForEachColumn(pass.rows, [&](int64_t at, int64_t channel, int64_t first) HWY_ATTR {
      const Vector mean = Get(&mean_[at]);
      const Vector inverse = Get(&inverse_deviation_[at]);
      const Vector mean_gradient = Get(&mean_gradient_[at]);
      const Vector slope = Get(&mean_product_[at]) * inverse;
      for (int64_t pixel = 0, i = first; pixel < pixels_; ++pixel, i += pitch_) {
        const Vector g = Get(dy + i) * Scale(pass, pixel, channel);
        Put((g - mean_gradient - (Get(x + i) - mean) * slope) * inverse, dx + i);
      }
    });
  }

  const NormSpec spec_;
  const int64_t pitch_;
  const int64_t pixels_;
  FloatBuffer mean_;
  FloatBuffer inverse_deviation_;
  FloatBuffer mean_gradient_;
  FloatBuffer mean_product_;
};

std::unique_ptr<Layer> NewNorm(const NormSpec& spec) { return std::make_unique<Norm>(spec); }

}  // namespace
}  // namespace fedflock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedflock {

HWY_EXPORT(NewNorm);
std::unique_ptr<Layer> MakeNorm(const NormSpec& spec) {
  return HWY_DYNAMIC_DISPATCH(NewNorm)(spec);
}

}  // namespace fedflock
#endif
