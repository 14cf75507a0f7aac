#pragma once

#include <memory>

#include "worker/engine/native/layer.h"
#include "worker/flat/layout.h"

namespace fedflock {

// A convolution. A linear layer is one whose kernel covers its whole input. The weight is a matrix
// with a row for each tap (kernel row, kernel column, input channel) and a column for each output
// channel.
struct ProductSpec {
  Geometry in;
  Geometry out;
  Extent kernel;
  Extent stride;
  Extent padding{0, 0};
  Extent dilation;
  // Whether `Forward` applies a ReLU. `Backward` takes the gradient from before it.
  bool relu = false;
  int64_t max_rows = 0;

  int64_t taps() const { return kernel.area() * in.channels; }
  // The same on every CPU, so that workers of different kinds can sum their buffers.
  int64_t weight_stride() const { return RoundUp(out.channels, kLineFloats); }
  Arrangement WeightArrangement() const {
    const int64_t row = weight_stride();
    return {{out.channels, in.channels, kernel.height, kernel.width},
            {1, row, kernel.width * in.channels * row, in.channels * row}};
  }
};

// The fastest of the ways below for this shape. The choice depends on nothing measured.
std::unique_ptr<Layer> MakeProduct(const ProductSpec& spec, bool bf16);

// Any shape, as matrix products over the patches in place. The input's pitch need not be whole
// vectors where no gradient is wanted for it.
std::unique_ptr<Layer> MakeDirectProduct(const ProductSpec& spec);

// Winograd's F(4x4, 3x3), with a quarter of the multiplications: for a 3x3 kernel with a stride and
// dilation of 1, and a pitch of whole vectors.
std::unique_ptr<Layer> MakeWinogradConvolution(const ProductSpec& spec);

// oneDNN's kernels, AMX included: for channels that are multiples of 16.
std::unique_ptr<Layer> MakeDnnlConvolution(const ProductSpec& spec, bool bf16);

// Adds the pass's scale times the bias's gradient to its target, if it has one.
void AddBiasGradient(const ProductSpec& spec, const Pass& pass, const float* dy);

}  // namespace fedflock
