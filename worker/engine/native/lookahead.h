#pragma once

#include <memory>
#include <vector>

#include "worker/engine/native/product.h"
#include "worker/flat/kernels.h"

namespace fedflock {

// A dense layer on the data, over a window of plain steps. A step of few rows would spend its time
// moving the weight, so the window reads it once and updates it once. That works because step s
// adds d_s x_s' to the weight and d_s to the bias, where d_s is its scaled gradient, and so
//
//   y_t = W x_t + b + the sum over s < t of (x_t . x_s + 1) d_s,
//
// with W and b as they were at the window's start.
class Lookahead final : public Layer {
 public:
  // The rows of a window for batches of `spec.max_rows`, or 0 where single steps are as fast. It
  // depends on nothing measured.
  static int64_t WindowFor(const ProductSpec& spec);

  explicit Lookahead(const ProductSpec& spec);

  int64_t window() const { return window_; }
  // Where the caller puts a window's examples before `Begin`.
  float* examples() { return x_.data(); }
  int64_t stride() const { return stride_; }
  // Starts a window of `rows`. All its batches but the last must be whole.
  void Begin(const Pass& pass, int64_t rows);
  // Whether the window has ended, so that the weight and the bias hold all its steps.
  bool settled() const { return done_ == rows_; }

  int64_t scratch_floats() const override { return whole_->scratch_floats(); }
  // Both take the window's next rows, in place of `x`.
  void Forward(const Pass& pass, const float* x, float* y) override;
  void Backward(const Pass& pass, const float* x, const float* y, float* dy, float* dx) override;

 private:
  const ProductSpec spec_;
  const int64_t window_ = WindowFor(spec_);
  const int64_t stride_ = spec_.weight_stride();
  const int64_t dots_stride_ = RoundUp(window_, kLineFloats);
  std::unique_ptr<Layer> whole_;
  // For each step but the first: the products of its examples with all before them.
  std::vector<std::unique_ptr<Layer>> dots_with_past_;
  FloatBuffer x_ = FloatBuffer(window_ * stride_);
  // W x + b, and d.
  FloatBuffer outputs_ = FloatBuffer(window_ * spec_.out.pitch);
  FloatBuffer changes_ = FloatBuffer(window_ * spec_.out.pitch);
  FloatBuffer dots_ = FloatBuffer(spec_.max_rows * dots_stride_);
  const FloatBuffer ones_ = FloatBuffer(dots_stride_, 1.0F);
  std::vector<int64_t> dot_rows_;
  std::vector<int64_t> dot_columns_;
  int64_t rows_ = 0;
  int64_t done_ = 0;
};

}  // namespace fedflock
