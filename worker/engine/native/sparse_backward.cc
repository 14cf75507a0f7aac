#include <algorithm>
#include <vector>

#include "worker/engine/native/gemm.h"
#include "worker/engine/native/pointwise.h"
#include "worker/engine/native/product.h"
#include "worker/engine/native/sparse_gemm.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

// Each value of dy that is not zero adds a patch of the input to its channel's filter, and that
// filter to a patch of the input's gradient. So filters are laid out as patches are: a row for each
// output channel, with a run for each row of the kernel. It takes one example at a time, which
// stays in the cache.
class SparseBackward final : public Layer {
 public:
  SparseBackward(const ProductSpec& spec, std::unique_ptr<Layer> product, double cost)
      : spec_(spec),
        product_(std::move(product)),
        framed_(spec.Framed()),
        run_(RoundUp(spec.kernel.width * spec.in.pitch, VectorLanes())),
        filter_(spec.kernel.height * run_),
        pixel_stride_(RoundUp(spec.out.pixels(), kLineFloats)),
        max_density_(MaxDensity(cost)),
        filters_(RowStarts(spec.out.channels, filter_)),
        patches_(pixel_stride_),
        x_(framed_.size() + kLineFloats) {
    for (int64_t pixel = 0; pixel < spec.out.pixels(); ++pixel) {
      const int64_t y = pixel / spec.out.image.width * spec.stride.height;
      const int64_t x = pixel % spec.out.image.width * spec.stride.width;
      patches_[pixel] = static_cast<int32_t>((y * framed_.image.width + x) * framed_.pitch);
    }
  }

  int64_t scratch_floats() const override {
    return std::max(product_->scratch_floats(),
                    3 * FiltersSize() + spec_.out.pitch * pixel_stride_ + framed_.size());
  }

  void Forward(const Pass& pass, const float* x, float* y) override {
    product_->Forward(pass, x, y);
  }

  void Backward(const Pass& pass, const float* x, const float* y, float* dy, float* dx) override {
    // The first few examples stand for all.
    if (Density(dy, std::min<int64_t>(pass.rows, 2) * spec_.out.size()) > max_density_) {
      product_->Backward(pass, x, y, dy, dx);
      return;
    }
    float* gradients = pass.scratch;
    float* filters = gradients + FiltersSize();
    float* by_tap = filters + FiltersSize();
    float* by_channel = by_tap + FiltersSize();
    float* framed_dx = by_channel + spec_.out.pitch * pixel_stride_;
    if (dx != nullptr) ArrangeFilters(pass.weight, by_tap, filters);
    std::fill_n(gradients, FiltersSize(), 0.0F);
    Pass one = pass;
    one.rows = 1;
    for (int64_t row = 0; row < pass.rows; ++row) {
      const float* own_dy = dy + row * spec_.out.size();
      AddBiasGradient(spec_, one, own_dy);
      Transpose(own_dy, spec_.out.pixels(), spec_.out.channels, spec_.out.pitch, by_channel,
                pixel_stride_);
      AddPatches(x + row * spec_.in.size(), by_channel, gradients);
      if (dx != nullptr) SpreadFilters(filters, own_dy, framed_dx, dx + row * spec_.in.size());
    }

    Transpose(gradients, spec_.out.channels, filter_, filter_, by_tap, spec_.out.pitch);
    ForEachTap([&](int64_t tap, int64_t column) {
      AddColumnSums(by_tap + column * spec_.out.pitch, 1, spec_.out.pitch, pass.scale,
                    pass.weight_target + tap * spec_.weight_stride());
    });
  }

 private:
  // The share of dy at which both ways take as long, by counts of vector operations.
  double MaxDensity(double cost) const {
    constexpr int64_t kTermOverhead = 6;
    constexpr double kSlowdown = 1.5;
    const int64_t term = filter_ / VectorLanes() + kTermOverhead;
    return cost * static_cast<double>(spec_.taps()) /
           (kSlowdown * static_cast<double>(term * VectorLanes()));
  }

  int64_t FiltersSize() const { return spec_.out.pitch * filter_; }

  // Visits each tap with its place in a filter.
  template <typename Visit>
  void ForEachTap(Visit visit) const {
    int64_t tap = 0;
    for (int64_t y = 0; y < spec_.kernel.height; ++y) {
      for (int64_t x = 0; x < spec_.kernel.width; ++x) {
        for (int64_t channel = 0; channel < spec_.in.channels; ++channel)
          visit(tap++, y * run_ + x * spec_.in.pitch + channel);
      }
    }
  }

  void ArrangeFilters(const float* weight, float* by_tap, float* filters) const {
    int64_t stride = spec_.weight_stride();
    if (filter_ != spec_.taps()) {
      std::fill_n(by_tap, FiltersSize(), 0.0F);
      ForEachTap([&](int64_t tap, int64_t column) {
        std::copy_n(weight + tap * stride, spec_.out.channels, by_tap + column * spec_.out.pitch);
      });
      weight = by_tap;
      stride = spec_.out.pitch;
    }
    Transpose(weight, filter_, spec_.out.channels, stride, filters, filter_);
  }

  void AddPatches(const float* x, const float* dy_by_channel, float* gradients) {
    spec_.ForEachLine(1, [&](int64_t plain, int64_t framed, int64_t size) {
      std::copy_n(x + plain, size, &x_[framed]);
    });
    AddSparseProduct({.rows = spec_.out.channels,
                      .depth = spec_.out.pixels(),
                      .runs = spec_.kernel.height,
                      .run_floats = run_,
                      .a = dy_by_channel,
                      .a_stride = pixel_stride_,
                      .b = x_.data(),
                      .b_rows = patches_.data(),
                      .b_run_stride = framed_.image.width * framed_.pitch,
                      .c = gradients,
                      .c_rows = filters_.data(),
                      .c_run_stride = run_,
                      .depth_block = 256});
  }

  void SpreadFilters(const float* filters, const float* dy, float* framed_dx, float* dx) const {
    std::fill_n(framed_dx, framed_.size(), 0.0F);
    AddSparseProduct({.rows = spec_.out.pixels(),
                      .depth = spec_.out.channels,
                      .runs = spec_.kernel.height,
                      .run_floats = run_,
                      .a = dy,
                      .a_stride = spec_.out.pitch,
                      .b = filters,
                      .b_rows = filters_.data(),
                      .b_run_stride = run_,
                      .c = framed_dx,
                      .c_rows = patches_.data(),
                      .c_run_stride = framed_.image.width * framed_.pitch,
                      .depth_block = 64});
    spec_.ForEachLine(1, [&](int64_t plain, int64_t framed, int64_t size) {
      std::copy_n(framed_dx + framed, size, dx + plain);
    });
  }

  const ProductSpec spec_;
  const std::unique_ptr<Layer> product_;
  const Geometry framed_;
  // Floats in a run, and in a filter.
  const int64_t run_;
  const int64_t filter_;
  const int64_t pixel_stride_;
  const double max_density_;
  // Where each filter starts, and each patch of the framed input.
  const std::vector<int32_t> filters_;
  std::vector<int32_t> patches_;
  // One example in its frame of zeros. The last run may be read past its end.
  FloatBuffer x_;
};

}  // namespace

std::unique_ptr<Layer> WithSparseBackward(const ProductSpec& spec, std::unique_ptr<Layer> product,
                                          double cost) {
  return std::make_unique<SparseBackward>(spec, std::move(product), cost);
}

}  // namespace fedflock
