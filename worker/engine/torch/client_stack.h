#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "worker/engine/engine.h"
#include "worker/engine/fused/fused_step.h"
#include "worker/engine/torch/device_data.h"
#include "worker/engine/torch/graph_runner.h"
#include "worker/engine/torch/loss_scaler.h"
#include "worker/engine/torch/slot_schedule.h"
#include "worker/engine/user/row_function.h"
#include "worker/flat/optimizer.h"
#include "worker/flat/state.h"

namespace fedflock {

// The numbers of the nodes that draw a dropout mask in training, and any `kAugmentation`.
std::vector<int> DropoutNodes(const Job& job);

// What all the stacks of an engine share. It must outlive them.
struct StackedModel {
  const Job& job;
  const StateLayout& layout;
  const FrozenTensors& frozen;
  // Null where the graph runs under vmap.
  const FusedGraph* fused;
};

// Slots of a stack, in ascending order.
using Slots = Positions;

// The models and optimiser state of several clients, as rows of device tensors, and the batched
// step that trains them all.
class ClientStack {
 public:
  ClientStack(const StackedModel& model, const DeviceTable& data, int64_t slots, Device& device);

  // Gives `slots` the fresh clients at `positions` of `request`. Where its start is a stack, they
  // take its `rows`.
  void Reset(const Slots& slots, const TrainRequest& request, const at::Tensor& rows,
             absl::Span<const int64_t> positions);

  // Sets the `SlotRecord`s for the next step.
  void Load(const at::Tensor& records);
  // Reads nothing back, and its inputs and outputs keep their addresses.
  void Step(const StepShape& shape);

  // As `ResultSink::Add` takes them, and as `Engine::Train` returns them. The results may be views
  // of the stack.
  ModelState Results(const Slots& slots) const;
  at::Tensor Figures(const Slots& slots) const;

 private:
  at::Tensor KeysOf(const at::Tensor& records, int node) const;
  at::Tensor Examples(const at::Tensor& records, const at::Tensor& rows) const;
  void StepUnderVmap(const at::Tensor& records, const at::Tensor& rows, bool padded,
                     const at::Tensor& idle);
  // Each slot's mean loss.
  at::Tensor Forward(const at::Tensor& records, const at::Tensor& rows, const at::Tensor& row_mask,
                     absl::Span<const at::Tensor> state) const;
  void Update(const at::Tensor& records, absl::Span<const at::Tensor> gradients,
              const at::Tensor& losses, const at::Tensor& idle);
  // Whether a step only adds a multiple of the gradient to the weights, or to the mean gradient.
  bool OnlyAdds() const { return job_.ReturnsGradient() || !gradient_.defined(); }
  // The optimiser's step from `gradient_`, for all but the slots that `skip` it.
  void Descend(const at::Tensor& records, const at::Tensor& skip);

  const Job& job_;
  const StateLayout& layout_;
  const DeviceTable& data_;
  const at::Device where_;
  const Optimizer optimizer_;
  const GraphRunner runner_;
  const std::unique_ptr<RowFunction> user_loss_;
  const std::vector<int> dropout_nodes_;
  const int64_t rows_field_;
  ModelState state_;
  at::Tensor records_;
  // For each slot, numbers whose sum is its loss.
  at::Tensor losses_;
  // Each is undefined where the optimiser has no use for it.
  at::Tensor gradient_;
  at::Tensor first_moment_;
  at::Tensor second_moment_;
  // Undefined unless the job has aged parts.
  at::Tensor part_of_;
  // Undefined unless the job has guidance. The strength is a tensor, which a captured step reads
  // anew.
  at::Tensor guides_;
  at::Tensor guide_strength_;
  const GradientRule* rule_ = nullptr;
  // For fp16.
  std::optional<LossScaler> scaler_;
  std::optional<FusedStep> fused_;
};

}  // namespace fedflock
