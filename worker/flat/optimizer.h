#pragma once

#include <cstdint>

#include "proto/experiment.pb.h"
#include "worker/flat/formulas.h"

namespace fedflock {

// An optimiser of the experiment, as the coefficients of `Descend`. It holds no state.
class Optimizer {
 public:
  explicit Optimizer(const pb::Optimizer& options);

  const UpdateRule& rule() const { return rule_; }
  double lr() const { return lr_; }

  // Whether a step only subtracts rate * gradient.
  bool IsPlain() const { return rule_.kind == UpdateRule::Kind::kSgd && rule_.weight_decay == 0; }

  // For `step`, counted from 1, under a schedule's `factor`.
  StepSize<float> SizeOf(int64_t step, double factor) const;

 private:
  template <typename Options>
  void SetAdaptive(UpdateRule::Kind kind, const Options& options);

  UpdateRule rule_;
  double lr_ = 0;
  double beta1_ = 0;
  double beta2_ = 0;
  // `paper` stands for no bias correction.
  pb::Optimizer::Form correction_ = pb::Optimizer::paper;
};

}  // namespace fedflock
