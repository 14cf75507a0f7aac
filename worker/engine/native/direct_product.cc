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

// Rows of the weight that are transposed at a time: one panel of a product.
constexpr int64_t kTapBlock = 64;
// The patches' gradients are made in blocks of about this many floats, to stay in the cache.
constexpr int64_t kPatchBlockFloats = 16'384;

class DirectProduct final : public Layer {
 public:
  explicit DirectProduct(const ProductSpec& spec)
      : spec_(spec),
        framed_{{spec.in.image.height + 2 * spec.padding.height, spec.in.image.width + 2 * spec.padding.width},
                spec.in.channels, spec.in.pitch},
        tap_stride_(RoundUp(spec.taps(), kLanes) + kLanes),
        patch_block_(std::min(spec.max_rows * spec.out.pixels(), std::max<int64_t>(60, kPatchBlockFloats / tap_stride_))),
        channel_offsets_(Multiples(spec.out.channels, 1)),
        output_offsets_(Multiples(std::max(patch_block_, spec.max_rows), spec.out.pitch)) {
    if (HasFrame()) framed_x_.resize(spec.max_rows * framed_.size());
    const auto offset_of = [&](int64_t y, int64_t x) { return (y * framed_.image.width + x) * framed_.pitch; };
    for (int64_t y = 0; y < spec.kernel.height; ++y) {
      for (int64_t x = 0; x < spec.kernel.width; ++x) {
        for (int64_t channel = 0; channel < spec.in.channels; ++channel) {
          tap_offsets_.push_back(offset_of(y * spec.dilation.height, x * spec.dilation.width) + channel);
        }
      }
    }
    for (int64_t row = 0; row < spec.max_rows; ++row) {
      for (int64_t y = 0; y < spec.out.image.height; ++y) {
        for (int64_t x = 0; x < spec.out.image.width; ++x) {
          patch_offsets_.push_back(row * framed_.size() + offset_of(y * spec.stride.height, x * spec.stride.width));
        }
      }
    }
  }

  int64_t scratch_floats() const override {
    if (IsDense()) return spec_.out.channels * kTapBlock;
    return (spec_.out.channels + patch_block_) * tap_stride_ + std::ssize(framed_x_);
  }

  void Forward(const Pass& pass, const float* x, float* y) override {
    if (HasFrame()) {
      ForEachLine(pass.rows, [&](int64_t plain, int64_t framed, int64_t size) { std::copy_n(x + plain, size, &framed_x_[framed]); });
      x = framed_x_.data();
    }
    Multiply({.rows = pass.rows * spec_.out.pixels(), .columns = spec_.out.channels, .depth = spec_.taps(),
              .a = x, .row_offsets = patch_offsets_.data(), .depth_offsets = tap_offsets_.data(),
              .b = pass.weight, .b_stride = spec_.weight_stride(), .c = y, .c_stride = spec_.out.pitch,
              .start = pass.bias, .relu = spec_.relu});
  }

  void Backward(const Pass& pass, const float* x, const float* /*y*/, float* dy, float* dx) override {
    if (HasFrame()) x = framed_x_.data();
    AddBiasGradient(spec_, pass, dy);
    if (dx == nullptr || !IsDense()) {
      if (dx != nullptr) SpreadToInput(pass, dy, dx);
      return AddWeightGradient(pass, x, dy, 0, spec_.taps());
    }
    // Each block of the weight is read for dx and then updated while it is in the cache.
    for (int64_t tap = 0; tap < spec_.taps(); tap += kTapBlock) {
      const int64_t taps = std::min(kTapBlock, spec_.taps() - tap);
      Transpose(pass.weight + tap * spec_.weight_stride(), taps, spec_.out.channels, spec_.weight_stride(),
                pass.scratch, kTapBlock);
      MultiplyByTranspose(dy, pass.rows, pass.scratch, kTapBlock, taps, dx + tap, spec_.in.size());
      AddWeightGradient(pass, x, dy, tap, taps);
    }
  }

 private:
  bool HasFrame() const { return framed_.image != spec_.in.image; }

  // Whether an example is one patch, with its taps side by side.
  bool IsDense() const {
    return spec_.kernel == spec_.in.image && !HasFrame() &&
           (spec_.in.pixels() == 1 || spec_.in.pitch == spec_.in.channels);
  }

  // Visits each line of pixels with its offset in the input and in the input framed by zeros.
  template <typename Visit>
  void ForEachLine(int64_t rows, Visit visit) const {
    const int64_t line = spec_.in.image.width * spec_.in.pitch;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t y = 0; y < spec_.in.image.height; ++y) {
        const int64_t pixel = (y + spec_.padding.height) * framed_.image.width + spec_.padding.width;
        visit(row * spec_.in.size() + y * line, row * framed_.size() + pixel * framed_.pitch, line);
      }
    }
  }

  void AddWeightGradient(const Pass& pass, const float* x, const float* dy, int64_t first_tap, int64_t taps) const {
    float* target = pass.weight_target + first_tap * spec_.weight_stride();
    Multiply({.rows = taps, .columns = spec_.out.channels, .depth = pass.rows * spec_.out.pixels(),
              .a = x, .row_offsets = &tap_offsets_[first_tap], .depth_offsets = patch_offsets_.data(),
              .b = dy, .b_stride = spec_.out.pitch, .c = target, .c_stride = spec_.weight_stride(),
              .scale = pass.scale, .start = target, .start_stride = spec_.weight_stride()});
  }

  void MultiplyByTranspose(const float* dy, int64_t patches, const float* transpose, int64_t transpose_stride,
                           int64_t taps, float* out, int64_t out_stride) const {
    Multiply({.rows = patches, .columns = taps, .depth = spec_.out.channels,
              .a = dy, .row_offsets = output_offsets_.data(), .depth_offsets = channel_offsets_.data(),
              .b = transpose, .b_stride = transpose_stride, .c = out, .c_stride = out_stride});
  }

  // Computes each patch's gradient, and adds it to the pixels that the patch covers.
  void SpreadToInput(const Pass& pass, const float* dy, float* dx) const {
    float* transpose = pass.scratch;
    float* gradients = transpose + spec_.out.channels * tap_stride_;
    float* sums = HasFrame() ? gradients + patch_block_ * tap_stride_ : dx;
    Transpose(pass.weight, spec_.taps(), spec_.out.channels, spec_.weight_stride(), transpose, tap_stride_);
    std::fill_n(sums, pass.rows * framed_.size(), 0.0F);
    const int64_t patches = pass.rows * spec_.out.pixels();
    for (int64_t first = 0; first < patches; first += patch_block_) {
      const int64_t count = std::min(patch_block_, patches - first);
      MultiplyByTranspose(dy + first * spec_.out.pitch, count, transpose, tap_stride_, spec_.taps(), gradients, tap_stride_);
      for (int64_t i = 0; i < count; ++i) AddPatch(gradients + i * tap_stride_, sums + patch_offsets_[first + i]);
    }
    if (!HasFrame()) return;
    ForEachLine(pass.rows, [&](int64_t plain, int64_t framed, int64_t size) { std::copy_n(sums + framed, size, dx + plain); });
  }

  void AddPatch(const float* gradient, float* patch) const {
    const int64_t channels = spec_.in.channels;
    const int64_t last = (channels - 1) / kLanes * kLanes;
    const auto in_pixel = hn::FirstN(kFloats, channels - last);
    const int64_t* const end = tap_offsets_.data() + tap_offsets_.size();
    for (const int64_t* offset = tap_offsets_.data(); offset < end; offset += channels, gradient += channels) {
      float* pixel = patch + *offset;
      for (int64_t c = 0; c < last; c += kLanes) Put(Get(pixel + c) + Get(gradient + c), pixel + c);
      Put(Get(pixel + last) + hn::IfThenElseZero(in_pixel, Get(gradient + last)), pixel + last);
    }
  }

  const ProductSpec spec_;
  const Geometry framed_;
  // A vector longer than the taps, which lets `AddPatch` read past them.
  const int64_t tap_stride_;
  const int64_t patch_block_;
  const std::vector<int64_t> channel_offsets_;
  const std::vector<int64_t> output_offsets_;
  // Within the framed input.
  std::vector<int64_t> tap_offsets_;
  std::vector<int64_t> patch_offsets_;
  FloatBuffer framed_x_;
};

std::unique_ptr<Layer> NewDirectProduct(const ProductSpec& spec) { return std::make_unique<DirectProduct>(spec); }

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
