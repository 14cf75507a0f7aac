#include <algorithm>
#include <vector>

#include "worker/engine/native/gemm.h"
#include "worker/engine/native/product.h"
#include "worker/flat/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/native/direct_product.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "worker/engine/native/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedflock::HWY_NAMESPACE {
namespace {

// The patches' gradients are made in blocks of about this many floats, to stay in the cache.
constexpr int64_t kPatchBlockFloats = 4096;

class DirectProduct final : public Layer {
 public:
  explicit DirectProduct(const ProductSpec& spec)
      : spec_(spec),
        framed_(spec.Framed()),
        tap_stride_(RoundUp(spec.taps(), kLanes) + kLanes),
        patch_block_(std::min(spec.max_rows * spec.out.pixels(),
                              std::max<int64_t>(30, kPatchBlockFloats / tap_stride_))),
        channel_offsets_(Multiples(spec.out.channels, 1)),
        output_offsets_(Multiples(patch_block_, spec.out.pitch)) {
    if (HasFrame()) framed_x_.resize(spec.max_rows * framed_.size());
    const auto offset_of = [&](int64_t y, int64_t x) {
      return (y * framed_.image.width + x) * framed_.pitch;
    };
    for (int64_t y = 0; y < spec.kernel.height; ++y) {
      for (int64_t x = 0; x < spec.kernel.width; ++x) {
        for (int64_t channel = 0; channel < spec.in.channels; ++channel) {
          tap_offsets_.push_back(offset_of(y * spec.dilation.height, x * spec.dilation.width) +
                                 channel);
        }
      }
    }
    for (int64_t row = 0; row < spec.max_rows; ++row) {
      for (int64_t y = 0; y < spec.out.image.height; ++y) {
        for (int64_t x = 0; x < spec.out.image.width; ++x) {
          patch_offsets_.push_back(row * framed_.size() +
                                   offset_of(y * spec.stride.height, x * spec.stride.width));
        }
      }
    }
  }

  int64_t scratch_floats() const override {
    return (spec_.out.channels + patch_block_) * tap_stride_ + std::ssize(framed_x_);
  }

  void Forward(const Pass& pass, const float* x, float* y) override {
    if (HasFrame()) {
      spec_.ForEachLine(pass.rows, [&](int64_t plain, int64_t framed, int64_t size) {
        std::copy_n(x + plain, size, &framed_x_[framed]);
      });
      x = framed_x_.data();
    }
    Multiply({.rows = pass.rows * spec_.out.pixels(),
              .columns = spec_.out.channels,
              .depth = spec_.taps(),
              .a = x,
              .row_offsets = patch_offsets_.data(),
              .depth_offsets = tap_offsets_.data(),
              .b = pass.weight,
              .b_stride = spec_.weight_stride(),
              .c = y,
              .c_stride = spec_.out.pitch,
              .start = pass.bias,
              .relu = spec_.relu});
  }

  void Backward(const Pass& pass, const float* x, const float* /*y*/, float* dy,
                float* dx) override {
    if (HasFrame()) x = framed_x_.data();
    AddBiasGradient(spec_, pass, dy);
    if (dx != nullptr) SpreadToInput(pass, dy, dx);
    Multiply({.rows = spec_.taps(),
              .columns = spec_.out.channels,
              .depth = pass.rows * spec_.out.pixels(),
              .a = x,
              .row_offsets = tap_offsets_.data(),
              .depth_offsets = patch_offsets_.data(),
              .b = dy,
              .b_stride = spec_.out.pitch,
              .c = pass.weight_target,
              .c_stride = spec_.weight_stride(),
              .scale = pass.scale,
              .start = pass.weight_target,
              .start_stride = spec_.weight_stride()});
  }

 private:
  bool HasFrame() const { return framed_.image != spec_.in.image; }

  // Computes each patch's gradient, and adds it to the pixels that the patch covers.
  void SpreadToInput(const Pass& pass, const float* dy, float* dx) const {
    float* transpose = pass.scratch;
    float* gradients = transpose + spec_.out.channels * tap_stride_;
    float* sums = HasFrame() ? gradients + patch_block_ * tap_stride_ : dx;
    Transpose(pass.weight, spec_.taps(), spec_.out.channels, spec_.weight_stride(), transpose,
              tap_stride_);
    std::fill_n(sums, pass.rows * framed_.size(), 0.0F);
    const int64_t patches = pass.rows * spec_.out.pixels();
    for (int64_t first = 0; first < patches; first += patch_block_) {
      const int64_t count = std::min(patch_block_, patches - first);
      Multiply({.rows = count,
                .columns = spec_.taps(),
                .depth = spec_.out.channels,
                .a = dy + first * spec_.out.pitch,
                .row_offsets = output_offsets_.data(),
                .depth_offsets = channel_offsets_.data(),
                .b = transpose,
                .b_stride = tap_stride_,
                .c = gradients,
                .c_stride = tap_stride_});
      AddPatches(gradients, &patch_offsets_[first], count, sums);
    }
    if (!HasFrame()) return;
    spec_.ForEachLine(pass.rows, [&](int64_t plain, int64_t framed, int64_t size) {
      std::copy_n(sums + framed, size, dx + plain);
    });
  }

  // One vector of taps at a time, so that successive additions go to different pixels.
  void AddPatches(const float* gradients, const int64_t* patches, int64_t count,
                  float* sums) const {
    const int64_t channels = spec_.in.channels;
    const int64_t stride = tap_stride_;
    for (int64_t pixel = 0; pixel < spec_.taps(); pixel += channels) {
      for (int64_t channel = 0; channel < channels; channel += kLanes) {
        const auto real = hn::FirstN(kFloats, channels - channel);
        const float* from = gradients + pixel + channel;
        float* to = sums + tap_offsets_[pixel + channel];
        for (int64_t i = 0; i < count; ++i, from += stride) {
          float* target = to + patches[i];
          Put(Get(target) + hn::IfThenElseZero(real, Get(from)), target);
        }
      }
    }
  }

  const ProductSpec spec_;
  const Geometry framed_;
  // A vector longer than the taps, which lets `AddPatches` read past them.
  const int64_t tap_stride_;
  const int64_t patch_block_;
  const std::vector<int64_t> channel_offsets_;
  const std::vector<int64_t> output_offsets_;
  // Within the framed input.
  std::vector<int64_t> tap_offsets_;
  std::vector<int64_t> patch_offsets_;
  FloatBuffer framed_x_;
};

std::unique_ptr<Layer> NewDirectProduct(const ProductSpec& spec) {
  return std::make_unique<DirectProduct>(spec);
}

}  // namespace
}  // namespace fedflock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedflock {

HWY_EXPORT(NewDirectProduct);
std::unique_ptr<Layer> MakeDirectProduct(const ProductSpec& spec) {
  return HWY_DYNAMIC_DISPATCH(NewDirectProduct)(spec);
}

}  // namespace fedflock
#endif
