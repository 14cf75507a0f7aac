#pragma once

#include <memory>

#include "worker/engine/native/layer.h"
#include "worker/flat/layout.h"

namespace fedflock {

inline constexpr int64_t kBlockChannels = 64;

// A convolution. A linear layer is one whose kernel covers its whole input. The weight is a matrix
// with a row for each tap (kernel row, kernel column, input channel) and a column for each output
// channel, or for a dense product, the transpose of that. A blocked weight has, for each place in
// the kernel and each block of output channels, a matrix with a row for each input channel.
struct ProductSpec {
  Geometry in;
  Geometry out;
  Extent kernel;
  Extent stride;
  Extent padding{0, 0};
  Extent dilation;
  bool linear = false;
  // Only where `SuitsBlocks`.
  bool blocked = false;
  // Whether `Forward` applies a ReLU. `Backward` takes the gradient from before it.
  bool relu = false;
  int64_t max_rows = 0;

  int64_t taps() const { return kernel.area() * in.channels; }
  // Whether an example is one long patch, with its taps side by side. Neither this nor the rest
  // depends on the CPU, so that workers of different kinds can sum their buffers.
  bool dense() const {
    return linear && taps() >= 4 * kLineFloats &&
           (in.pixels() == 1 || in.channels % kLineFloats == 0);
  }
  int64_t weight_stride() const { return RoundUp(dense() ? taps() : out.channels, kLineFloats); }
  int64_t weight_size() const { return weight_stride() * (dense() ? out.channels : taps()); }
  Arrangement WeightArrangement() const {
    if (blocked) {
      const int64_t place = in.channels * out.channels;
      return {{out.channels / kBlockChannels, kBlockChannels, in.channels, kernel.area()},
              {in.channels * kBlockChannels, 1, kBlockChannels, place}};
    }
    const int64_t tap = dense() ? 1 : weight_stride();
    return {
        {out.channels, in.channels, kernel.height, kernel.width},
        {dense() ? weight_stride() : 1, tap, kernel.width * in.channels * tap, in.channels * tap}};
  }

  // The input with its padding around it.
  Geometry Framed() const {
    return {{in.image.height + 2 * padding.height, in.image.width + 2 * padding.width},
            in.channels,
            in.pitch};
  }
  // Visits each line of pixels of `rows` examples, with its offsets in the input and in the framed
  // input, and its size.
  template <typename Visit>
  void ForEachLine(int64_t rows, Visit visit) const {
    const Geometry framed = Framed();
    const int64_t line = in.image.width * in.pitch;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t y = 0; y < in.image.height; ++y) {
        const int64_t pixel = (y + padding.height) * framed.image.width + padding.width;
        visit(row * in.size() + y * line, row * framed.size() + pixel * framed.pitch, line);
      }
    }
  }

  // The input pixel under a place in the kernel, for an output pixel; -1 for padding.
  int64_t PixelUnder(int64_t place, int64_t pixel) const;
  // What Winograd's methods need.
  bool IsPlain3x3() const {
    return kernel == Extent{3, 3} && stride == Extent{} && dilation == Extent{};
  }
};

// Whether it is a convolution of whole blocks of channels on a small image, for which moving the
// weights costs as much as multiplying. It does not depend on `max_rows` or the CPU.
bool SuitsBlocks(const ProductSpec& spec, bool bf16);

// The fastest of the ways below for this shape. The choice depends on nothing measured.
std::unique_ptr<Layer> MakeProduct(const ProductSpec& spec, bool bf16);

// For a dense product: dot products forward, and no transpose backward.
std::unique_ptr<Layer> MakeDenseProduct(const ProductSpec& spec);

// Any other shape, as matrix products over the patches in place. The input's pitch need not be
// whole vectors where no gradient is wanted for it.
std::unique_ptr<Layer> MakeDirectProduct(const ProductSpec& spec);

// Winograd's F(4x4, 3x3), with a quarter of the multiplications: for a 3x3 kernel with a stride and
// dilation of 1, and a pitch of whole vectors.
std::unique_ptr<Layer> MakeWinogradConvolution(const ProductSpec& spec);

// For a blocked weight: a product for each place in the kernel, over only the pixels for which it
// sees no padding.
std::unique_ptr<Layer> MakeTapConvolution(const ProductSpec& spec);

// For a blocked weight and a plain 3x3 kernel: Winograd's method with tiles of 3x3 or 4x4, which
// transforms each block of the weight as it comes to it. A `tile` of 2 is for a 2x2 image with a
// padding of 1.
std::unique_ptr<Layer> MakeBlockedWinograd(const ProductSpec& spec, int64_t tile);
// The products that it takes for each tile and pair of channels.
int64_t WinogradPoints(int64_t tile);

// oneDNN's kernels, AMX included: for channels that are multiples of 16.
std::unique_ptr<Layer> MakeDnnlConvolution(const ProductSpec& spec, bool bf16);

// Takes over the backward pass of `product` whenever dy has so many zeros that passing over them is
// faster, as after max-pooling. For a convolution that is neither dilated nor blocked. `cost` is
// the product's time as a share of direct multiplication's.
std::unique_ptr<Layer> WithSparseBackward(const ProductSpec& spec, std::unique_ptr<Layer> product,
                                          double cost);

// Adds the pass's scale times the bias's gradient to its target, if it has one.
void AddBiasGradient(const ProductSpec& spec, const Pass& pass, const float* dy);

}  // namespace fedflock
