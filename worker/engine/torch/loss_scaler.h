#pragma once

#include <ATen/core/Tensor.h>

namespace fedflock {

// Loss scaling for fp16, with a scale for each slot so that one client's overflow costs no other a
// step. As with torch.amp.GradScaler, a step whose gradient overflows is skipped and the scale
// shrinks. Nothing is read back.
class LossScaler {
 public:
  LossScaler(int64_t slots, at::Device device);

  void Reset(const at::Tensor& slots);

  // The scales of the first `slots`.
  at::Tensor Scales(int64_t slots) const { return scales_.narrow(0, 0, slots); }

  // Unscales `gradients`, of the shape [slots, parameters], and returns which slots must skip the
  // step, as [slots, 1]. One that overflows with no scale left, or in its loss, has diverged: it
  // does not skip, so its update is rejected.
  at::Tensor Unscale(const at::Tensor& gradients, const at::Tensor& losses);

  // How many steps the clients in `slots` have skipped.
  at::Tensor Skipped(const at::Tensor& slots) const { return skipped_.index_select(0, slots); }

 private:
  at::Tensor scales_;
  // Steps since the scale last changed.
  at::Tensor streaks_;
  at::Tensor skipped_;
};

}  // namespace fedflock
