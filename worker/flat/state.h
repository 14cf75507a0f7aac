#pragma once

#include <ATen/core/Tensor.h>

#include "common/model/weights.h"
#include "worker/device/device.h"
#include "worker/flat/formulas.h"
#include "worker/flat/layout.h"

namespace fedflock {

// The flat buffers of a `StateLayout`: one model's, or with a leading dimension, several.
struct ModelState {
  at::Tensor floats;
  at::Tensor integers;

  // `leading` is empty or holds the number of models.
  static ModelState Zeros(const StateLayout& layout, at::Device device, Shape leading = {});
  static ModelState From(const Weights& weights, const StateLayout& layout, Device& device);
  Weights ToWeights(const StateLayout& layout, Device& device) const;

  // One tensor, in place, with the sizes of its arrangement after any leading dimension.
  at::Tensor View(const TensorPlace& place) const;
};

// As `ModelState::View`, in any buffer of the layout, such as one of gradients.
at::Tensor ViewIn(const at::Tensor& flat, const TensorPlace& place);

// One step of `Descend` on any device. Moments that the rule does not keep may be undefined. Where
// `skip` is defined and true, the weights and moments stay as they were.
void StepTensors(const UpdateRule& rule, const StepSize<at::Tensor>& size,
                 const at::Tensor& gradient, at::Tensor weights, at::Tensor first,
                 at::Tensor second, const at::Tensor& skip);

}  // namespace fedflock
