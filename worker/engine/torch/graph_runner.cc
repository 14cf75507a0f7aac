#include "worker/engine/torch/graph_runner.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/mse_loss.h>

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "common/model/graph.h"
#include "worker/device/cpu.h"

namespace fedflock {
namespace {

enum class Role : uint8_t { kPlain, kProduct, kNorm, kBatchNorm, kDropout };

Role RoleOf(const pb::Node& node) {
  if (node.op() == "aten::conv2d" || node.op() == "aten::linear") return Role::kProduct;
  if (node.op() == "aten::dropout" && ArgumentOf(node, "train").flag()) return Role::kDropout;
  if (node.op() == "aten::batch_norm" && ArgumentOf(node, "training").flag())
    return Role::kBatchNorm;
  return node.op().ends_with("_norm") ? Role::kNorm : Role::kPlain;
}

// A ReLU may overwrite a product's output that nothing else reads: no backward pass needs it.
bool CanRectifyInPlace(const pb::Graph& graph, const pb::Node& node) {
  if (node.op() != "aten::relu") return false;
  const std::string& input = ArgumentOf(node, "self").tensor();
  bool from_product = false;
  int readers = input == graph.output() ? 1 : 0;
  for (const pb::Node& other : graph.nodes()) {
    from_product = from_product || (other.output() == input && RoleOf(other) == Role::kProduct);
    for (const auto& [name, argument] : other.arguments())
      readers += argument.tensor() == input ? 1 : 0;
  }
  return from_product && readers == 1;
}

c10::IValue ConstantOf(const pb::Argument& argument) {
  switch (argument.value_case()) {
    case pb::Argument::kInteger:
      return argument.integer();
    case pb::Argument::kReal:
      return argument.real();
    case pb::Argument::kFlag:
      return argument.flag();
    case pb::Argument::kIntegers:
      return Shape(argument.integers().values().begin(), argument.integers().values().end());
    case pb::Argument::kText:
      return argument.text();
    default:
      return {};
  }
}

// aten::batch_norm in training, over only the rows that `row_mask` keeps.
at::Tensor MaskedBatchNorm(const c10::Stack& arguments, const at::Tensor& row_mask) {
  enum : uint8_t { kInput, kWeight, kBias, kMean, kVariance, kTraining, kMomentum, kEps };
  const at::Tensor& input = arguments[kInput].toTensor();
  const at::Tensor x = input.reshape({input.size(0), input.size(1), -1});
  const at::Tensor count = row_mask.sum() * x.size(2);
  const at::Tensor share = (row_mask / count).view({-1, 1, 1});
  const at::Tensor mean = (x * share).sum(at::IntArrayRef{0, 2}, /*keepdim=*/true);
  const at::Tensor centered = x - mean;
  const at::Tensor variance =
      (centered * centered * share).sum(at::IntArrayRef{0, 2}, /*keepdim=*/true);
  if (arguments[kMean].isTensor()) {
    const double momentum = arguments[kMomentum].toDouble();
    const auto track = [&](const c10::IValue& running, const at::Tensor& value) {
      running.toTensor().mul_(1 - momentum).add_(value.detach().flatten() * momentum);
    };
    track(arguments[kMean], mean);
    track(arguments[kVariance], variance * count / (count - 1));
  }
  at::Tensor y = centered * (variance + arguments[kEps].toDouble()).rsqrt();
  if (arguments[kWeight].isTensor()) y = y * arguments[kWeight].toTensor().view({1, -1, 1});
  if (arguments[kBias].isTensor()) y = y + arguments[kBias].toTensor().view({1, -1, 1});
  return y.view_as(input);
}

}  // namespace

struct GraphRunner::Step {
  c10::OperatorHandle op;
  Role role;
  // With None in the places that `tensors` fills.
  c10::Stack constants;
  // Pairs of an argument's place and the value that it takes.
  std::vector<std::pair<size_t, size_t>> tensors;
};

ProductPrecision ProductPrecision::For(pb::Experiment::Precision precision, at::Device device) {
  if (precision == pb::Experiment::fp16) return {at::kHalf, device.is_cpu()};
  if (precision != pb::Experiment::bf16) return {};
  return {at::kBFloat16, device.is_cpu() && !CpuHasBf16()};
}

GraphRunner::GraphRunner(const pb::ModelGraph& model, const pb::Graph& graph,
                         ProductPrecision precision)
    : precision_(precision) {
  // Values are numbered: the state, the input, then each node's output.
  absl::flat_hash_map<std::string, size_t> numbers;
  for (const pb::StateTensor& tensor : model.state()) numbers[tensor.name()] = value_count_++;
  numbers[kGraphInput] = value_count_++;
  for (const pb::Node& node : graph.nodes()) {
    const std::pair<std::string, std::string> name = absl::StrSplit(
        CanRectifyInPlace(graph, node) ? std::string_view("aten::relu_") : node.op(), '.');
    Step& step = steps_.emplace_back(
        c10::Dispatcher::singleton().findSchemaOrThrow(name.first.c_str(), name.second.c_str()),
        RoleOf(node));
    for (const c10::Argument& formal : step.op.schema().arguments()) {
      const pb::Argument& given = ArgumentOf(node, formal.name());
      if (given.has_tensor())
        step.tensors.emplace_back(step.constants.size(), numbers.at(given.tensor()));
      step.constants.push_back(node.arguments().contains(formal.name())
                                   ? ConstantOf(given)
                                   : formal.default_value().value_or(c10::IValue()));
    }
    numbers[node.output()] = value_count_++;
  }
  output_ = numbers.at(graph.output());
}

GraphRunner::~GraphRunner() = default;

at::Tensor GraphRunner::Run(const GraphInputs& inputs) const {
  std::vector<at::Tensor> values(inputs.state.begin(), inputs.state.end());
  values.reserve(value_count_);
  values.push_back(inputs.batch);
  c10::Stack stack;
  for (int node = 0; node < std::ssize(steps_); ++node) {
    const Step& step = steps_[node];
    stack = step.constants;
    for (const auto& [place, number] : step.tensors) {
      at::Tensor value = values[number];
      if (precision_.operands != at::kFloat) {
        // As under autocast, other operators take the type that reaches them.
        if (step.role == Role::kProduct) value = value.to(precision_.operands);
        if (step.role == Role::kNorm || step.role == Role::kBatchNorm ||
            (step.role == Role::kProduct && precision_.emulated)) {
          value = value.to(at::kFloat);
        }
      }
      stack[place] = std::move(value);
    }
    if (step.role == Role::kDropout) {
      values.push_back(inputs.dropout(stack[0].toTensor(), stack[1].toDouble(), node));
    } else if (step.role == Role::kBatchNorm && inputs.row_mask.defined()) {
      values.push_back(MaskedBatchNorm(stack, inputs.row_mask));
    } else {
      step.op.callBoxed(stack);
      values.push_back(std::move(stack[0]).toTensor());
    }
  }
  return values[output_].to(at::kFloat);
}

at::Tensor RowLosses(pb::Model::Loss loss, const at::Tensor& outputs, const at::Tensor& targets) {
  constexpr int64_t kEach = at::Reduction::None;
  if (loss == pb::Model::mse) return at::mse_loss(outputs, targets, kEach).mean(1);
  if (loss == pb::Model::bce_with_logits) {
    return at::binary_cross_entropy_with_logits(outputs, targets, {}, {}, kEach).mean(1);
  }
  return at::cross_entropy_loss(outputs, targets.squeeze(1).to(at::kLong), {}, kEach);
}

at::Tensor RowHits(pb::Model::Loss loss, const at::Tensor& outputs, const at::Tensor& targets) {
  const at::Tensor hits = loss == pb::Model::cross_entropy
                              ? outputs.argmax(1, /*keepdim=*/true) == targets
                              : (outputs > 0) == (targets > 0.5);
  return hits.to(at::kDouble).mean(1);
}

}  // namespace fedflock
