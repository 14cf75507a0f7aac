#include "worker/engine/native/lookahead.h"

#include <algorithm>

#include "worker/engine/native/gemm.h"
#include "worker/engine/native/pointwise.h"

namespace fedflock {

int64_t Lookahead::WindowFor(const ProductSpec& spec) {
  // A smaller weight stays in the first-level cache.
  constexpr int64_t kLeastWeights = 16'384;
  constexpr int64_t kMaxRows = 64;
  if (!spec.dense() || spec.weight_size() < kLeastWeights) return 0;
  // The products among a window's examples cost as much as half as many more outputs.
  const int64_t steps = std::min(spec.out.channels / 6, kMaxRows) / spec.max_rows;
  return steps < 2 ? 0 : steps * spec.max_rows;
}

Lookahead::Lookahead(const ProductSpec& spec)
    : spec_(spec),
      dot_rows_(Multiples(spec.max_rows, dots_stride_)),
      dot_columns_(Multiples(window_, 1)) {
  const auto product = [&](int64_t rows, const Geometry& out) {
    return MakeDenseProduct({.in = {.channels = spec.taps(), .pitch = stride_},
                             .out = out,
                             .linear = true,
                             .max_rows = rows});
  };
  whole_ = product(window_, spec.out);
  for (int64_t past = spec.max_rows; past < window_; past += spec.max_rows)
    dots_with_past_.push_back(product(spec.max_rows, {.channels = past, .pitch = dots_stride_}));
}

void Lookahead::Begin(const Pass& pass, int64_t rows) {
  rows_ = rows;
  done_ = 0;
  whole_->Forward({.rows = rows, .weight = pass.weight, .bias = pass.bias}, x_.data(),
                  outputs_.data());
}

void Lookahead::Forward(const Pass& pass, const float* /*x*/, float* y) {
  const int64_t pitch = spec_.out.pitch;
  if (done_ == 0) {
    std::copy_n(outputs_.data(), pass.rows * pitch, y);
    if (spec_.relu) Relu(y, pass.rows * pitch);
    return;
  }
  dots_with_past_[done_ / spec_.max_rows - 1]->Forward(
      {.rows = pass.rows,
       .weight = x_.data(),
       .bias = pass.bias == nullptr ? nullptr : ones_.data()},
      &x_[done_ * stride_], dots_.data());
  Multiply({.rows = pass.rows,
            .columns = pitch,
            .depth = done_,
            .a = dots_.data(),
            .row_offsets = dot_rows_.data(),
            .depth_offsets = dot_columns_.data(),
            .b = changes_.data(),
            .b_stride = pitch,
            .c = y,
            .c_stride = pitch,
            .start = &outputs_[done_ * pitch],
            .start_stride = pitch,
            .relu = spec_.relu});
}

void Lookahead::Backward(const Pass& pass, const float* /*x*/, const float* /*y*/, float* dy,
                         float* /*dx*/) {
  std::transform(dy, dy + pass.rows * spec_.out.pitch, &changes_[done_ * spec_.out.pitch],
                 [&](float gradient) { return pass.scale * gradient; });
  done_ += pass.rows;
  if (!settled()) return;
  Pass all = pass;
  all.rows = rows_;
  all.scale = 1;
  whole_->Backward(all, x_.data(), nullptr, changes_.data(), nullptr);
}

}  // namespace fedflock
