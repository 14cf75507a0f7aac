#include "worker/engine/torch/loss_scaler.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

namespace fedflock {
namespace {

// A client takes few steps, so it cannot spend several on finding a scale, as GradScaler does from
// 2^16. This one overflows only on gradients above 64, and keeps those down to 6e-8 normal.
constexpr double kFirstScale = 1024;
constexpr double kShrink = 1.0 / 8;
constexpr int64_t kStepsToDouble = 200;
constexpr double kMaxScale = 32'768;

}  // namespace

LossScaler::LossScaler(int64_t slots, at::Device device)
    : scales_(at::zeros({slots}, at::dtype(at::kFloat).device(device)).fill_(kFirstScale)),
      streaks_(scales_.new_zeros({slots}, at::kLong)),
      skipped_(streaks_.clone()) {}

void LossScaler::Reset(const at::Tensor& slots) {
  scales_.index_fill_(0, slots, kFirstScale);
  streaks_.index_fill_(0, slots, 0);
  skipped_.index_fill_(0, slots, 0);
}

at::Tensor LossScaler::Unscale(const at::Tensor& gradients, const at::Tensor& losses) {
  const int64_t slots = gradients.size(0);
  const at::Tensor scales = Scales(slots);
  const at::Tensor skip = ~gradients.isfinite().all(1) & losses.isfinite() & (scales > 1);
  gradients.div_(scales.unsqueeze(1));

  const at::Tensor streaks = streaks_.narrow(0, 0, slots).add_(1).masked_fill_(skip, 0);
  const at::Tensor grow = streaks >= kStepsToDouble;
  scales.copy_(
      at::where(skip, scales * kShrink, at::where(grow, scales * 2, scales)).clamp_(1, kMaxScale));
  streaks.masked_fill_(grow, 0);
  skipped_.narrow(0, 0, slots).add_(skip);
  return skip.unsqueeze(1);
}

}  // namespace fedflock
