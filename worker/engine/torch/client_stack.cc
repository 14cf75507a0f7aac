#include "worker/engine/torch/client_stack.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/bitwise_right_shift.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <set>

#include "common/model/operators.h"
#include "worker/engine/torch/objective.h"
#include "worker/engine/torch/vmap_scope.h"
#include "worker/flat/parts.h"

namespace fedflock {
namespace {

// LibTorch would repeat a warning at every step.
class WarnOnce final : public c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    if (said_.insert(warning.msg()).second) c10::WarningHandler::process(warning);
  }

  std::set<std::string> said_;
};

at::Tensor FirstRows(const at::Tensor& tensor, int64_t count) {
  return tensor.defined() ? tensor.narrow(0, 0, count) : tensor;
}

// One number a slot, shaped to broadcast over `stacked`.
at::Tensor PerSlot(const at::Tensor& values, const at::Tensor& stacked) {
  Shape shape(stacked.dim(), 1);
  shape[0] = -1;
  return values.view(shape);
}

}  // namespace

std::vector<int> DropoutNodes(const Job& job) {
  std::vector<int> nodes;
  for (int i = 0; i < job.model.train().nodes_size(); ++i) {
    if (DrawsMask(job.model.train().nodes(i))) nodes.push_back(i);
  }
  if (job.Augments()) nodes.push_back(kAugmentation);
  return nodes;
}

ClientStack::ClientStack(const Job& job, const StateLayout& layout, const DeviceTable& data,
                         int64_t slots, at::Device device, const FrozenTensors& frozen)
    : job_(job),
      layout_(layout),
      data_(data),
      optimizer_(job.experiment.client().optimizer()),
      runner_(job, job.model.train(), frozen, device),
      user_loss_(RowFunction::LossOf(job, &device)),
      dropout_nodes_(DropoutNodes(job)),
      rows_field_(SlotRecord::AgesField(dropout_nodes_.size()) + job.AgedParts()),
      state_(ModelState::Zeros(layout, device, {slots})),
      records_(at::zeros({slots * (rows_field_ + job.LargestBatch())}, state_.integers.options())),
      losses_(at::zeros({slots}, at::dtype(at::kDouble).device(device))) {
  const auto buffer = [&] { return state_.floats.new_zeros({slots, layout.parameter_size()}); };
  if (job.experiment.precision() == pb::Experiment::fp16) scaler_.emplace(slots, device);
  if (job.AgedParts() > 0) {
    const std::vector<int32_t> part_of = PartOfEach(job.model, layout, job.AgedParts());
    part_of_ = HostView(part_of.data(), {std::ssize(part_of)}, at::kInt).to(device, at::kLong);
  }
  if (job.guidance() != Job::Guidance::kNone) {
    guides_ = state_.floats.new_zeros({slots, job.GuideSize(layout)});
    guide_strength_ = guides_.new_zeros({});
  }
  if (job.ReturnsGradient() || !optimizer_.IsPlain() || scaler_ || part_of_.defined() ||
      guides_.defined())
    gradient_ = buffer();
  if (optimizer_.rule().moments() > 0) first_moment_ = buffer();
  if (optimizer_.rule().moments() > 1) second_moment_ = buffer();
}

void ClientStack::Reset(const at::Tensor& slots, const TrainRequest& request,
                        const at::Tensor& rows, absl::Span<const int64_t> positions) {
  const auto chosen = [&](const at::Tensor& states) {
    if (states.dim() > 1) return states.index_select(0, rows);
    return request.source == nullptr ? states.expand({slots.numel(), -1})
                                     : states.repeat({slots.numel(), 1});
  };
  const ModelState start{chosen(request.start.floats), chosen(request.start.integers)};
  const at::Tensor guides =
      guides_.defined() ? guides_.new_zeros({slots.numel(), guides_.size(1)}) : at::Tensor();
  if (request.source != nullptr) request.source->Prepare(positions, start, guides);
  state_.floats.index_copy_(0, slots, start.floats);
  if (layout_.integer_size() > 0) state_.integers.index_copy_(0, slots, start.integers);
  if (guides.defined()) {
    guides_.index_copy_(0, slots, guides);
    guide_strength_.fill_(request.guide_strength);
    rule_ = request.rule;
  }
  losses_.index_fill_(0, slots, 0);
  if (scaler_) scaler_->Reset(slots);
  if (job_.ReturnsGradient()) gradient_.index_fill_(0, slots, 0);
  if (first_moment_.defined()) first_moment_.index_fill_(0, slots, 0);
  if (second_moment_.defined())
    second_moment_.index_fill_(0, slots, optimizer_.rule().initial_second_moment);
}

void ClientStack::Load(const at::Tensor& records) {
  FirstRows(records_, records.numel()).copy_(records);
}

void ClientStack::Step(const StepShape& shape) {
  thread_local WarnOnce warnings;
  const c10::WarningUtils::WarningHandlerGuard guard(&warnings);
  const at::Tensor records =
      FirstRows(records_, shape.slots * (rows_field_ + shape.width)).view({shape.slots, -1});
  const at::Tensor rows = records.narrow(1, rows_field_, shape.width);
  const at::Tensor row_counts = records.select(1, SlotRecord::kRowCount);
  const at::Tensor row_mask =
      shape.padded
          ? (at::arange(shape.width, rows.options()) < row_counts.unsqueeze(1)).to(at::kFloat)
          : at::Tensor();

  const ModelState active{FirstRows(state_.floats, shape.slots),
                          FirstRows(state_.integers, shape.slots)};
  std::vector<at::Tensor> tensors;
  std::vector<at::Tensor> parameters;
  std::vector<std::pair<at::Tensor, at::Tensor>> buffers;
  for (const TensorPlace& place : layout_.places()) {
    const at::Tensor view = active.View(place);
    if (place.role == pb::StateTensor::PARAMETER) {
      tensors.push_back(parameters.emplace_back(view.variable_data().requires_grad_()));
    } else {
      // vmap's batch norm reshapes its running statistics, and so would update a copy of a view.
      tensors.push_back(
          buffers.emplace_back(view, view.clone(at::MemoryFormat::Contiguous)).second);
    }
  }

  // A slot whose batch has another size sits this step out.
  const at::Tensor idle = job_.model.train().needs_true_size() ? row_counts == 0 : at::Tensor();
  at::Tensor objective = Forward(records, rows, row_mask, tensors);
  for (const auto& [view, updated] : buffers)
    view.copy_(idle.defined() ? at::where(PerSlot(idle, view), view, updated.detach())
                              : updated.detach());
  if (idle.defined()) objective = objective.masked_fill(idle, 0);
  const at::Tensor losses = objective.detach() * row_counts;
  if (scaler_) objective = objective * scaler_->Scales(shape.slots);
  std::vector<at::Tensor> gradients = Gradients(objective, parameters);
  // Zero times an infinity is not zero.
  for (size_t i = 0; idle.defined() && i < gradients.size(); ++i)
    gradients[i] = gradients[i].masked_fill(PerSlot(idle, gradients[i]), 0);
  FirstRows(losses_, shape.slots).add_(losses);
  Update(records, gradients, losses, idle);
}

at::Tensor ClientStack::KeysOf(const at::Tensor& records, int node) const {
  return records.narrow(
      1, SlotRecord::kKeys + 2 * (std::ranges::find(dropout_nodes_, node) - dropout_nodes_.begin()),
      2);
}

at::Tensor ClientStack::Forward(const at::Tensor& records, const at::Tensor& rows,
                                const at::Tensor& row_mask,
                                absl::Span<const at::Tensor> state) const {
  const int64_t slots = rows.size(0);
  const at::Tensor examples =
      data_.Examples(rows, job_.Augments() ? KeysOf(records, kAugmentation) : at::Tensor());
  const at::Tensor targets = data_.Targets(rows);
  GraphOutputs outputs;
  {
    const VmapScope vmap(slots);
    std::vector<at::Tensor> mapped;
    for (const at::Tensor& tensor : state) mapped.push_back(vmap.Wrap(tensor));
    const auto dropout = [&](const at::Tensor& x, double p, int node, int64_t first) {
      const at::Tensor keys = KeysOf(records, node);
      const at::Tensor bits = DropoutBits(at::arange(first, first + x.numel(), records.options()),
                                          keys.narrow(1, 0, 1), keys.narrow(1, 1, 1));
      const DropoutRate rate(p);
      return x * vmap.Wrap((bits >= int64_t{rate.threshold}).to(at::kFloat).mul_(rate.scale))
                     .view(x.sizes());
    };
    outputs =
        runner_.Run({vmap.Wrap(examples), vmap.Wrap(targets), mapped, dropout, vmap.Wrap(row_mask),
                     [&](const at::Tensor& tensor) { return vmap.Spread(tensor, slots); }});
    outputs = {VmapScope::Unwrap(outputs.prediction), VmapScope::Unwrap(outputs.loss)};
  }
  if (outputs.prediction.defined()) outputs.prediction = outputs.prediction.flatten(0, 1);
  return BatchLosses(job_.experiment.model(), user_loss_.get(), outputs, targets.flatten(0, 1),
                     slots, row_mask);
}

void ClientStack::Update(const at::Tensor& records, absl::Span<const at::Tensor> gradients,
                         const at::Tensor& losses, const at::Tensor& idle) {
  const int64_t slots = records.size(0);
  const at::Tensor step_sizes = records.narrow(1, SlotRecord::kStepSize, 1).view(at::kFloat);
  const StepSize<at::Tensor> size{step_sizes.narrow(1, 0, 1), step_sizes.narrow(1, 1, 1)};
  const at::Tensor weights = FirstRows(state_.floats, slots).narrow(1, 0, layout_.parameter_size());
  const at::Tensor flat_gradient = FirstRows(gradient_, slots);
  const auto for_each_parameter = [&](const at::Tensor& flat, auto use) {
    const auto* gradient = gradients.begin();
    for (const TensorPlace& place : layout_.places()) {
      if (place.role == pb::StateTensor::PARAMETER) use(ViewIn(flat, place), *gradient++);
    }
  };
  const auto add_to = [&](const at::Tensor& flat, const at::Tensor& factors, double sign) {
    for_each_parameter(flat, [&](const at::Tensor& target, const at::Tensor& gradient) {
      target.addcmul_(gradient, PerSlot(factors, gradient), sign);
    });
  };
  // A mean gradient can spare no batch, so there an overflow rejects the client.
  if (job_.ReturnsGradient()) {
    return add_to(flat_gradient,
                  scaler_ ? size.rate / scaler_->Scales(slots).unsqueeze(1) : size.rate, 1);
  }
  if (!flat_gradient.defined()) return add_to(weights, size.rate, -1);

  for_each_parameter(flat_gradient, [](const at::Tensor& target, const at::Tensor& gradient) {
    target.copy_(gradient);
  });
  if (part_of_.defined()) {
    const at::Tensor ages =
        records.narrow(1, SlotRecord::AgesField(dropout_nodes_.size()), job_.AgedParts());
    flat_gradient.div_(ages.to(at::kFloat).index_select(1, part_of_));
  }
  at::Tensor skip = scaler_ ? scaler_->Unscale(flat_gradient, losses) : at::Tensor();
  if (idle.defined()) skip = skip.defined() ? skip | idle.unsqueeze(1) : idle.unsqueeze(1);
  const at::Tensor guides = FirstRows(guides_, slots);
  if (job_.guidance() == Job::Guidance::kPull)
    flat_gradient.addcmul_(weights - guides, guide_strength_);
  if (rule_ != nullptr) rule_->Correct(flat_gradient, weights, guides);
  StepTensors(optimizer_.rule(), size, flat_gradient, weights, FirstRows(first_moment_, slots),
              FirstRows(second_moment_, slots), skip);
  if (job_.guidance() == Job::Guidance::kDrift) {
    const at::Tensor rates = size.rate * guide_strength_;
    weights.addcmul_(guides, skip.defined() ? rates.masked_fill(skip, 0) : rates, -1);
  }
}

at::Tensor ClientStack::Figures(const at::Tensor& slots) const {
  const at::Tensor losses = losses_.index_select(0, slots);
  return at::stack({losses, scaler_ ? scaler_->Skipped(slots).to(at::kDouble)
                                    : losses.new_zeros(losses.sizes())},
                   1);
}

ModelState ClientStack::Results(const at::Tensor& slots) const {
  ModelState results{state_.floats.index_select(0, slots), state_.integers.index_select(0, slots)};
  if (job_.ReturnsGradient()) {
    results.floats.narrow(1, 0, layout_.parameter_size()).copy_(gradient_.index_select(0, slots));
  }
  return results;
}

}  // namespace fedflock
