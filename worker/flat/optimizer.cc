#include "worker/flat/optimizer.h"

#include <cmath>
#include <utility>

namespace fedflock {
namespace {

// By multiplication alone: std::pow may round differently on another kind of CPU, and the workers
// of a run must take the same server step to the bit.
double Power(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

}  // namespace

template <typename Options>
void Optimizer::SetAdaptive(UpdateRule::Kind kind, const Options& options) {
  lr_ = options.lr();
  beta1_ = options.beta1();
  beta2_ = options.beta2();
  rule_ = {.kind = kind,
           .weight_decay = static_cast<float>(options.weight_decay()),
           .beta1 = static_cast<float>(beta1_),
           .beta2 = static_cast<float>(beta2_),
           .rest1 = static_cast<float>(1 - beta1_),
           .rest2 = static_cast<float>(1 - beta2_),
           .eps = static_cast<float>(options.eps()),
           .initial_second_moment = static_cast<float>(options.initial_accumulator())};
  if (kind != UpdateRule::Kind::kAdagrad) {
    correction_ = options.form();
  } else if (options.form() == pb::Optimizer::tff) {
    std::swap(rule_.eps, rule_.eps_under_root);
  }
}

Optimizer::Optimizer(const pb::Optimizer& options) {
  using enum UpdateRule::Kind;
  if (options.has_adam()) {
    SetAdaptive(kAdam, options.adam());
  } else if (options.has_yogi()) {
    SetAdaptive(kYogi, options.yogi());
  } else if (options.has_adagrad()) {
    SetAdaptive(kAdagrad, options.adagrad());
  } else {
    const pb::Optimizer::Sgd& sgd = options.sgd();
    lr_ = sgd.lr();
    rule_ = {.kind = sgd.momentum() == 0 ? kSgd : (sgd.nesterov() ? kNesterov : kMomentum),
             .weight_decay = static_cast<float>(sgd.weight_decay()),
             .beta1 = static_cast<float>(sgd.momentum())};
  }
}

StepSize<float> Optimizer::SizeOf(int64_t step, double factor) const {
  double rate = lr_ * factor;
  double root_scale = 1;
  if (correction_ != pb::Optimizer::paper) {
    const double root_correction = std::sqrt(1 - Power(beta2_, step));
    rate /= 1 - Power(beta1_, step);
    if (correction_ == pb::Optimizer::tff) {
      rate *= root_correction;
    } else {
      root_scale /= root_correction;
    }
  }
  return {static_cast<float>(rate), static_cast<float>(root_scale)};
}

}  // namespace fedflock
