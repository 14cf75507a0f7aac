#include "worker/engine/torch/objective.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>

namespace fedflock {
namespace {

constexpr int64_t kEach = at::Reduction::None;

int64_t Ignored(const pb::Model& model) {
  return model.has_ignore_label() ? model.ignore_label() : -100;
}

at::Tensor RowLosses(const pb::Model& model, const at::Tensor& prediction,
                     const at::Tensor& targets) {
  if (model.loss() == pb::Model::mse)
    return at::mse_loss(prediction.reshape_as(targets), targets, kEach).mean(1);
  if (model.loss() == pb::Model::bce_with_logits)
    return at::binary_cross_entropy_with_logits(prediction.reshape_as(targets), targets, {}, {},
                                                kEach)
        .mean(1);
  return at::cross_entropy_loss(prediction.flatten(0, -2), targets.flatten().to(at::kLong), {},
                                kEach, Ignored(model))
      .view_as(targets)
      .sum(1);
}

at::Tensor RowHits(const pb::Model& model, const at::Tensor& prediction,
                   const at::Tensor& targets) {
  if (!prediction.defined()) return targets.new_zeros({targets.size(0)}, at::kDouble);
  if (model.loss() == pb::Model::mse || model.loss() == pb::Model::bce_with_logits)
    return ((prediction.reshape_as(targets) > 0) == (targets > 0.5)).to(at::kDouble).mean(1);
  return ((prediction.argmax(-1).reshape_as(targets) == targets) & (targets != Ignored(model)))
      .to(at::kDouble)
      .sum(1);
}

}  // namespace

at::Tensor BatchLosses(const pb::Model& model, const RowFunction* user_loss,
                       const GraphOutputs& outputs, const at::Tensor& targets, int64_t batches,
                       const at::Tensor& row_mask) {
  if (model.loss() == pb::Model::own) return outputs.loss.reshape({batches});
  const auto total = [&](const at::Tensor& of_rows) {
    const at::Tensor rows = of_rows.view({batches, -1});
    return (row_mask.defined() ? rows * row_mask : rows).sum(1);
  };
  if (user_loss != nullptr) {
    const at::Tensor values = user_loss->Values(outputs.prediction, targets);
    return total(values) / total(values.new_ones(values.sizes()));
  }
  const at::Tensor sums = total(RowLosses(model, outputs.prediction, targets));
  if (model.has_ignore_label())
    return sums / total((targets != Ignored(model)).sum(1)).clamp_min(1);
  const int64_t labels = model.loss() == pb::Model::cross_entropy ? targets.size(1) : 1;
  return row_mask.defined() ? sums / (row_mask.sum(1) * labels)
                            : sums / (targets.size(0) / batches * labels);
}

std::vector<at::Tensor> Gradients(const at::Tensor& losses,
                                  const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> gradients = torch::autograd::grad(
      {losses.sum()}, parameters, {}, {}, /*create_graph=*/false, /*allow_unused=*/true);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = parameters[i].new_zeros(parameters[i].sizes());
  }
  return gradients;
}

at::Tensor RowScores(const pb::Model& model, const GraphOutputs& outputs,
                     const at::Tensor& targets) {
  const at::Tensor losses = model.loss() == pb::Model::own
                                ? outputs.loss.expand({targets.size(0)})
                                : RowLosses(model, outputs.prediction, targets);
  return at::stack({losses.to(at::kDouble), RowHits(model, outputs.prediction, targets)}, 1);
}

}  // namespace fedflock
