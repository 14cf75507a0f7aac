#include "worker/engine/fused/products.h"

#include <numeric>

#include "worker/engine/fused/fused_graph.h"

namespace fedflock {
namespace {

using kernels::Groups;
using kernels::Pair;
using kernels::Patches;

Patches PlainMatrix(int bytes, int columns) {
  return {.bytes = bytes, .channels = columns, .example_step = columns};
}

Patches Images(int bytes, Pair image, int pitch) {
  return {bytes, pitch, image.area() * pitch, pitch, image};
}

// Along one axis, the input pixels `phase`, `phase + stride` and so on, and the taps that reach
// them.
struct Phase {
  Phase(int phase, const ProductSpec& spec, int64_t Extent::* axis) {
    const auto stride = static_cast<int>(spec.stride.*axis);
    const auto dilation = static_cast<int>(spec.dilation.*axis);
    const auto kernel = static_cast<int>(spec.kernel.*axis);
    const int framed = phase + static_cast<int>(spec.padding.*axis);
    pixels = Groups(static_cast<int>(spec.in.image.*axis) - phase, stride);
    while (first_tap < kernel && (framed - first_tap * dilation) % stride != 0) ++first_tap;
    tap_step = stride / std::gcd(stride, dilation);
    taps = Groups(kernel - first_tap, tap_step);
    first_output = (framed - first_tap * dilation) / stride;
    output_step = -tap_step * dilation / stride;
  }

  int pixels;
  int first_tap = 0;
  int tap_step;
  int taps;
  // The output pixel that reads the first of them through the first tap, and how it moves by tap.
  int first_output;
  int output_step;
};

LayerProducts::InputGradient InputGradientOf(const ProductSpec& spec, Pair phase, int bytes,
                                             kernels::ProductShape shape) {
  const Phase down(phase.y, spec, &Extent::height);
  const Phase across(phase.x, spec, &Extent::width);
  const auto in_pitch = static_cast<int>(spec.in.pitch);
  const auto out_pitch = static_cast<int>(spec.out.pitch);

  Patches gradients = Images(bytes, PairOf(spec.out.image), out_pitch);
  gradients.grid = {down.pixels, across.pixels};
  gradients.kernel = {down.taps, across.taps};
  gradients.origin = {down.first_output, across.first_output};
  gradients.dilation = {down.output_step, across.output_step};
  // Each input channel has the kernel as an image of output channels.
  const Patches weights{.channels = out_pitch,
                        .example_step = out_pitch,
                        .pixel_step = in_pitch * out_pitch,
                        .image = PairOf(spec.kernel),
                        .kernel = gradients.kernel,
                        .origin = {down.first_tap, across.first_tap},
                        .dilation = {down.tap_step, across.tap_step}};
  Patches places = Images(bytes, PairOf(spec.in.image), in_pitch);
  places.grid = gradients.grid;
  places.stride = PairOf(spec.stride);
  places.origin = phase;

  shape.left = {gradients, /*inner_is_depth=*/1};
  shape.right = {weights, /*inner_is_depth=*/1};
  shape.rows = {.per_row = gradients.grid.area()};
  shape.columns = in_pitch;
  shape.depth = {gradients.inner_size()};
  return {shape, places};
}

}  // namespace

LayerProducts ProductsOf(const ProductSpec& layer, const kernels::ValueShape& in,
                         const kernels::ValueShape& out, bool biased,
                         const kernels::ProductShape& like) {
  ProductSpec spec = layer;
  // A linear layer's input is one long pixel.
  if (spec.linear) spec = {.in = {{}, spec.in.size(), spec.in.size()}, .out = spec.out};
  Patches patches = Images(in.bytes, PairOf(spec.in.image), static_cast<int>(spec.in.pitch));
  patches.grid = PairOf(spec.out.image);
  patches.kernel = PairOf(spec.kernel);
  patches.stride = PairOf(spec.stride);
  patches.origin = PairOf({-spec.padding.height, -spec.padding.width});
  patches.dilation = PairOf(spec.dilation);

  LayerProducts products{.forward = like, .weight_gradient = like};
  kernels::ProductShape& forward = products.forward;
  forward.left = {patches, /*inner_is_depth=*/1};
  if (out.pooled()) {
    forward.left.patches.grid = {2 * out.image.y, 2 * out.image.x};
    forward.left.patches.in_blocks = 1;
  }
  forward.right = {PlainMatrix(sizeof(float), out.pitch)};
  forward.rows = {.per_row = forward.left.patches.grid.area()};
  forward.columns = out.pitch;
  forward.depth = {patches.inner_size()};

  for (int y = 0; y < std::min(spec.stride.height, spec.in.image.height); ++y) {
    for (int x = 0; x < std::min(spec.stride.width, spec.in.image.width); ++x)
      products.input_gradients.push_back(InputGradientOf(spec, {y, x}, out.gradient_bytes, like));
  }

  kernels::ProductShape& weights = products.weight_gradient;
  patches.ones = biased ? 1 : 0;
  weights.left = {patches};
  weights.right = {PlainMatrix(out.gradient_bytes, out.pitch)};
  weights.rows = {patches.inner_size() + patches.ones};
  weights.columns = out.pitch;
  weights.depth = {.per_row = patches.grid.area()};
  return products;
}

}  // namespace fedflock
