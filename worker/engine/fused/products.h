#pragma once

#include <vector>

#include "worker/engine/native/product.h"
#include "worker/kernels/shapes.h"

namespace fedflock {

// The matrix products of a convolution or a linear layer, without their tilings.
struct LayerProducts {
  struct InputGradient {
    kernels::ProductShape shape;
    // Where its rows lie in the input.
    kernels::Patches places;
  };

  kernels::ProductShape forward;
  // One for each pixel of a stride, with only the taps that reach it.
  std::vector<InputGradient> input_gradients;
  // A bias's gradient is one more row.
  kernels::ProductShape weight_gradient;
};

// `like` has the precision and the batch.
LayerProducts ProductsOf(const ProductSpec& spec, const kernels::ValueShape& in,
                         const kernels::ValueShape& out, bool biased,
                         const kernels::ProductShape& like);

}  // namespace fedflock
