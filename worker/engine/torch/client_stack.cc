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

// Neighbouring slots are a view, and any others are copied by their numbers.
bool AreNeighbours(const Slots& slots) {
  return slots.host.back() - slots.host.front() + 1 == std::ssize(slots.host);
}
at::Tensor Take(const at::Tensor& stack, const Slots& slots) {
  return AreNeighbours(slots) ? stack.narrow(0, slots.host.front(), std::ssize(slots.host))
                              : stack.index_select(0, slots.device);
}
void Put(const at::Tensor& stack, const Slots& slots, const at::Tensor& values) {
  AreNeighbours(slots) ? Take(stack, slots).copy_(values)
                       : stack.index_copy_(0, slots.device, values);
}
void Fill(const at::Tensor& stack, const Slots& slots, float value) {
  AreNeighbours(slots) ? Take(stack, slots).fill_(value)
                       : stack.index_fill_(0, slots.device, value);
}

StepSize<at::Tensor> StepSizes(const at::Tensor& records) {
  const at::Tensor both = records.narrow(1, SlotRecord::kStepSize, 1).view(at::kFloat);
  return {both.narrow(1, 0, 1), both.narrow(1, 1, 1)};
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

ClientStack::ClientStack(const StackedModel& model, const DeviceTable& data, int64_t slots,
                         Device& device)
    : job_(model.job),
      layout_(model.layout),
      data_(data),
      where_(device.torch()),
      optimizer_(job_.experiment.client().optimizer()),
      runner_(job_, job_.model.train(), model.frozen, where_),
      user_loss_(RowFunction::LossOf(job_, &where_)),
      dropout_nodes_(DropoutNodes(job_)),
      rows_field_(SlotRecord::AgesField(dropout_nodes_.size()) + job_.AgedParts()),
      state_(ModelState::Zeros(layout_, where_, {slots})),
      records_(at::zeros({slots * (rows_field_ + job_.LargestBatch())}, state_.integers.options())),
      losses_(state_.floats.new_zeros({slots, model.fused == nullptr ? 1 : job_.LargestBatch()},
                                      at::kDouble)) {
  const auto buffer = [&] { return state_.floats.new_zeros({slots, layout_.parameter_size()}); };
  if (job_.experiment.precision() == pb::Experiment::fp16) scaler_.emplace(slots, where_);
  if (job_.AgedParts() > 0) {
    const std::vector<int32_t> part_of = PartOfEach(job_.model, layout_, job_.AgedParts());
    part_of_ = HostView(part_of.data(), {std::ssize(part_of)}, at::kInt).to(where_, at::kLong);
  }
  if (job_.guidance() != Job::Guidance::kNone) {
    guides_ = state_.floats.new_zeros({slots, job_.GuideSize(layout_)});
    guide_strength_ = guides_.new_zeros({});
  }
  if (job_.ReturnsGradient() || !optimizer_.IsPlain() || scaler_ || part_of_.defined() ||
      guides_.defined())
    gradient_ = buffer();
  if (optimizer_.rule().moments() > 0) first_moment_ = buffer();
  if (optimizer_.rule().moments() > 1) second_moment_ = buffer();
  if (model.fused == nullptr) return;
  const float sign = job_.ReturnsGradient() ? 1 : (OnlyAdds() ? -1 : 0);
  fused_.emplace(
      job_, *model.fused, layout_, data,
      FusedStep::Stack{state_, gradient_.defined() ? gradient_ : state_.floats, sign, losses_},
      dropout_nodes_, device);
}

void ClientStack::Reset(const Slots& slots, const TrainRequest& request, const at::Tensor& rows,
                        absl::Span<const int64_t> positions) {
  const int64_t count = std::ssize(slots.host);
  const auto chosen = [&](const at::Tensor& states) {
    if (states.dim() > 1) return states.index_select(0, rows);
    return request.source == nullptr ? states.expand({count, -1}) : states.repeat({count, 1});
  };
  const ModelState start{chosen(request.start.floats), chosen(request.start.integers)};
  const at::Tensor guides =
      guides_.defined() ? guides_.new_zeros({count, guides_.size(1)}) : at::Tensor();
  if (request.source != nullptr) request.source->Prepare(positions, start, guides);
  Put(state_.floats, slots, start.floats);
  if (layout_.integer_size() > 0) Put(state_.integers, slots, start.integers);
  if (guides.defined()) {
    Put(guides_, slots, guides);
    guide_strength_.fill_(request.guide_strength);
    rule_ = request.rule;
  }
  Fill(losses_, slots, 0);
  if (scaler_) scaler_->Reset(slots.device);
  if (job_.ReturnsGradient()) Fill(gradient_, slots, 0);
  if (first_moment_.defined()) Fill(first_moment_, slots, 0);
  if (second_moment_.defined())
    Fill(second_moment_, slots, optimizer_.rule().initial_second_moment);
}

void ClientStack::Load(const at::Tensor& records) {
  FirstRows(records_, records.numel()).copy_(records);
}

void ClientStack::Step(const StepShape& shape) {
  const at::Tensor records =
      FirstRows(records_, shape.slots * (rows_field_ + shape.width)).view({shape.slots, -1});
  const at::Tensor rows = records.narrow(1, rows_field_, shape.width);
  // A slot whose batch has another size sits this step out.
  const at::Tensor idle = job_.model.train().needs_true_size()
                              ? records.select(1, SlotRecord::kRowCount) == 0
                              : at::Tensor();
  if (!fused_) return StepUnderVmap(records, rows, shape.padded, idle);
  fused_->Run(records, rows,
              data_.changes_images() ? Examples(records, rows).contiguous() : at::Tensor());
  if (!OnlyAdds()) Descend(records, idle.defined() ? idle.unsqueeze(1) : idle);
}

at::Tensor ClientStack::Examples(const at::Tensor& records, const at::Tensor& rows) const {
  return data_.Examples(rows, job_.Augments() ? KeysOf(records, kAugmentation) : at::Tensor());
}

void ClientStack::StepUnderVmap(const at::Tensor& records, const at::Tensor& rows, bool padded,
                                const at::Tensor& idle) {
  thread_local WarnOnce warnings;
  const c10::WarningUtils::WarningHandlerGuard guard(&warnings);
  const int64_t slots = rows.size(0);
  const at::Tensor row_counts = records.select(1, SlotRecord::kRowCount);
  const at::Tensor row_mask =
      padded ? (at::arange(rows.size(1), rows.options()) < row_counts.unsqueeze(1)).to(at::kFloat)
             : at::Tensor();

  const ModelState active{FirstRows(state_.floats, slots), FirstRows(state_.integers, slots)};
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

  at::Tensor objective = Forward(records, rows, row_mask, tensors);
  for (const auto& [view, updated] : buffers)
    view.copy_(idle.defined() ? at::where(PerSlot(idle, view), view, updated.detach())
                              : updated.detach());
  if (idle.defined()) objective = objective.masked_fill(idle, 0);
  const at::Tensor losses = objective.detach() * row_counts;
  if (scaler_) objective = objective * scaler_->Scales(slots);
  std::vector<at::Tensor> gradients = Gradients(objective, parameters);
  // Zero times an infinity is not zero.
  for (size_t i = 0; idle.defined() && i < gradients.size(); ++i)
    gradients[i] = gradients[i].masked_fill(PerSlot(idle, gradients[i]), 0);
  FirstRows(losses_, slots).add_(losses.unsqueeze(1));
  Update(records, gradients, losses, idle);
}

at::Tensor ClientStack::KeysOf(const at::Tensor& records, int node) const {
  return records.narrow(1, SlotRecord::KeyField(dropout_nodes_, node), 2);
}

at::Tensor ClientStack::Forward(const at::Tensor& records, const at::Tensor& rows,
                                const at::Tensor& row_mask,
                                absl::Span<const at::Tensor> state) const {
  const int64_t slots = rows.size(0);
  const at::Tensor examples = Examples(records, rows);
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
  const StepSize<at::Tensor> size = StepSizes(records);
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
  if (OnlyAdds()) return add_to(weights, size.rate, -1);

  for_each_parameter(flat_gradient, [](const at::Tensor& target, const at::Tensor& gradient) {
    target.copy_(gradient);
  });
  at::Tensor skip = scaler_ ? scaler_->Unscale(flat_gradient, losses) : at::Tensor();
  if (idle.defined()) skip = skip.defined() ? skip | idle.unsqueeze(1) : idle.unsqueeze(1);
  Descend(records, skip);
}

void ClientStack::Descend(const at::Tensor& records, const at::Tensor& skip) {
  const int64_t slots = records.size(0);
  const StepSize<at::Tensor> size = StepSizes(records);
  const at::Tensor weights = FirstRows(state_.floats, slots).narrow(1, 0, layout_.parameter_size());
  const at::Tensor flat_gradient = FirstRows(gradient_, slots);
  if (part_of_.defined()) {
    const at::Tensor ages =
        records.narrow(1, SlotRecord::AgesField(dropout_nodes_.size()), job_.AgedParts());
    flat_gradient.div_(ages.to(at::kFloat).index_select(1, part_of_));
  }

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

at::Tensor ClientStack::Figures(const Slots& slots) const {
  const at::Tensor losses = Take(losses_, slots).sum(1);
  return at::stack({losses, scaler_ ? scaler_->Skipped(slots.device).to(at::kDouble)
                                    : losses.new_zeros(losses.sizes())},
                   1);
}

ModelState ClientStack::Results(const Slots& slots) const {
  ModelState results{Take(state_.floats, slots), Take(state_.integers, slots)};
  if (job_.ReturnsGradient()) {
    results.floats.narrow(1, 0, layout_.parameter_size()).copy_(Take(gradient_, slots));
  }
  return results;
}

}  // namespace fedflock
