#include "worker/engine/torch/graph_runner.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/ones.h>

#include <optional>
#include <utility>

#include "absl/strings/strip.h"
#include "common/model/graph.h"
#include "common/model/operators.h"
#include "worker/device/cpu.h"
#include "worker/engine/torch/arguments.h"
#include "worker/engine/torch/composites.h"

namespace fedflock {
namespace {

enum class Role : uint8_t {
  // It takes the type that reaches it, as under autocast.
  kPlain,
  kProduct,
  kNumber,
  kDropout,
  kChannelDropout,
  kEmbedding,
  kMaskedWrite,
  // These and the rest compute in fp32.
  kPrecise,
  kBatchNorm,
  kAttention,
  kRecurrent,
  kCell,
  kWeightNorm,
  kCrossEntropy,
  kLikelihood,
};

Role RoleOf(const pb::Node& node) {
  const std::string_view name = BaseName(node.op());
  if (node.op().starts_with("number::")) return Role::kNumber;
  if (name.starts_with("conv") || name == "linear" || name == "matmul" || name.ends_with("mm"))
    return Role::kProduct;
  if (name.ends_with("dropout") && DrawsMask(node))
    return name == "dropout" ? Role::kDropout : Role::kChannelDropout;
  if (name == "batch_norm" && ArgumentOf(node, "training").flag()) return Role::kBatchNorm;
  if (name == "scaled_dot_product_attention") return Role::kAttention;
  if (name == "cross_entropy_loss") return Role::kCrossEntropy;
  if (name.starts_with("nll_loss")) return Role::kLikelihood;
  if (IsRecurrent(node.op())) return Role::kRecurrent;
  if (name.ends_with("_cell")) return Role::kCell;
  if (name == "embedding") return Role::kEmbedding;
  if (name == "masked_fill" || name == "index_put") return Role::kMaskedWrite;
  if (name == "_weight_norm") return Role::kWeightNorm;
  int operands = 0;
  ForEachInput(node, [&](const std::string&) { ++operands; });
  const bool precise =
      operands > 1 || name.ends_with("norm") || name.ends_with("softmax") || name.ends_with("sum");
  return precise && !IsInPlace(node.op()) && !IsView(node.op()) ? Role::kPrecise : Role::kPlain;
}

bool IsConstant(const pb::Argument& argument) {
  return !argument.has_tensor() && !argument.has_number() &&
         std::ranges::all_of(argument.list().items(), IsConstant);
}

// On a CPU, ATen's group norm of a channels-last image works through one pixel of one group at a
// time. Where that fills no vector, it is faster to reorder the image there and back.
bool HasNarrowGroups(const c10::Stack& arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  return x.is_cpu() && !x.is_contiguous() && x.is_contiguous(at::MemoryFormat::ChannelsLast) &&
         x.size(1) < 8 * arguments[1].toInt();
}

at::ScalarType TorchType(DType type) {
  constexpr at::ScalarType kInOrder[] = {at::kDouble, at::kLong,     at::kFloat, at::kInt,
                                         at::kHalf,   at::kBFloat16, at::kShort, at::kByte,
                                         at::kChar,   at::kBool};
  return kInOrder[std::to_underlying(type)];
}

}  // namespace

struct GraphRunner::Step {
  const pb::Node& node;
  int number;
  Role role;
  // Empty for an operator on numbers.
  std::optional<c10::OperatorHandle> op;
  // For an operator in place that vmap cannot batch: the one that makes a new tensor.
  std::optional<c10::OperatorHandle> copying_op;
  // With None in the places of `variables`.
  c10::Stack constants;
  std::vector<std::pair<size_t, const pb::Argument*>> variables;
  size_t first_output = 0;
  // Values that no later step reads.
  std::vector<size_t> last_reads;
  bool no_grad = false;
  // Whether a later step writes into what this one makes.
  bool is_written = false;
};

ProductPrecision ProductPrecision::For(pb::Experiment::Precision precision, at::Device device) {
  if (precision == pb::Experiment::fp16) return {at::kHalf, device.is_cpu()};
  if (precision != pb::Experiment::bf16) return {};
  return {at::kBFloat16, device.is_cpu() && !CpuHasBf16()};
}

FrozenTensors LoadFrozen(const Job& job, Device& device) {
  if (job.model.frozen().empty()) return {};
  const absl::StatusOr<TensorFile> file = ParseSafetensors(job.frozen_weights);
  TORCH_CHECK(file.ok(), "the frozen weights: ", file.status().message());
  FrozenTensors tensors;
  for (const pb::StateTensor& tensor : job.model.frozen()) {
    const TensorView& view = file->tensors.at(tensor.name());
    tensors.push_back(device.Upload(HostView(view.bytes.data(), view.shape, TorchType(view.type))));
  }
  return tensors;
}

GraphRunner::GraphRunner(const Job& job, const pb::Graph& graph, FrozenTensors frozen,
                         at::Device device)
    : graph_(graph),
      frozen_(std::move(frozen)),
      device_(device),
      precision_(ProductPrecision::For(job.experiment.precision(), device)) {
  std::vector<std::pair<std::string, bool>> given;
  for (const pb::StateTensor& tensor : job.model.state())
    given.emplace_back(tensor.name(), &graph == &job.model.train());
  for (const pb::StateTensor& tensor : job.model.frozen()) given.emplace_back(tensor.name(), false);
  Plan(given);
}

GraphRunner::GraphRunner(const pb::Function& function, at::Device device)
    : graph_(function.graph()), device_(device) {
  std::vector<std::pair<std::string, bool>> given;
  for (const pb::Function::Port& input : function.inputs()) given.emplace_back(input.name(), false);
  Plan(given);
}

void GraphRunner::Plan(absl::Span<const std::pair<std::string, bool>> given) {
  const std::set<std::string> mutated = MutatedValues(graph_);
  const auto add_given = [&](const std::string& name, bool may_change) {
    if (numbers_.try_emplace(name, value_count_).second && !may_change && mutated.contains(name))
      copied_.push_back(value_count_);
    ++value_count_;
  };
  for (const auto& [name, may_change] : given) add_given(name, may_change);
  for (const std::string_view name : {kGraphInput, kGraphTargets})
    add_given(std::string(name), false);

  std::map<std::string, int> readers{{graph_.output(), 1}, {graph_.loss(), 1}};
  for (const std::string& result : graph_.results()) ++readers[result];
  for (const pb::Node& node : graph_.nodes())
    ForEachInput(node, [&](const std::string& name) { ++readers[name]; });
  std::map<std::string, int> unread = readers;
  std::set<std::string> products;
  for (const pb::Node& node : graph_.nodes()) {
    Step& step = steps_.emplace_back(node, static_cast<int>(steps_.size()), RoleOf(node));
    step.no_grad = node.op().starts_with("no_grad::");
    step.is_written =
        mutated.contains(node.output()) && !IsView(node.op()) && !IsInPlace(node.op());
    if (step.role == Role::kProduct) products.insert(node.output());
    // A ReLU may overwrite a product's output that nothing else reads: no backward pass needs it.
    const bool overwrites = node.op() == "aten::relu" && products.contains(FirstTensor(node)) &&
                            readers[FirstTensor(node)] == 1;
    if (step.role != Role::kNumber) step.op = FindOperator(overwrites ? "aten::relu_" : node.op());
    if (step.op && IsInPlace(node.op()) && BaseName(node.op()) != "pow" &&
        BaseName(node.op()) != "copy" &&
        !step.op->hasKernelForDispatchKey(c10::DispatchKey::FuncTorchBatched)) {
      step.copying_op = c10::Dispatcher::singleton().findSchema(
          {absl::StrCat("aten::", BaseName(node.op())), step.op->schema().overload_name()});
    }
    for (size_t place = 0; step.op && place < step.op->schema().arguments().size(); ++place) {
      const c10::Argument& formal = step.op->schema().arguments()[place];
      const pb::Argument& argument = ArgumentOf(node, formal.name());
      c10::IValue& constant = step.constants.emplace_back();
      if (!IsConstant(argument)) {
        step.variables.emplace_back(place, &argument);
      } else if (node.arguments().contains(formal.name())) {
        constant = BoxArgument(argument, formal, device_,
                               [](const std::string&) { return c10::IValue(); });
      } else {
        constant = formal.default_value().value_or(c10::IValue());
      }
    }
    ForEachInput(node, [&](const std::string& name) {
      if (--unread[name] == 0) step.last_reads.push_back(numbers_.at(name));
    });
    step.first_output = numbers_[node.output()] = value_count_++;
    for (const std::string& name : node.more_outputs()) numbers_[name] = value_count_++;
  }
}

GraphRunner::~GraphRunner() = default;

c10::IValue GraphRunner::Operand(const Step& step, const c10::IValue& value) const {
  if (precision_.operands == at::kFloat || !value.isTensor() ||
      !value.toTensor().is_floating_point())
    return value;
  at::Tensor tensor = value.toTensor();
  if (step.role == Role::kProduct) tensor = tensor.to(precision_.operands);
  const bool widens =
      step.role >= Role::kPrecise || (step.role == Role::kProduct && precision_.emulated);
  return widens && tensor.scalar_type() == precision_.operands ? tensor.to(at::kFloat) : tensor;
}

// Replaces the arguments in `stack` by the results.
void GraphRunner::Call(const Step& step, const GraphInputs& inputs, c10::Stack& stack) const {
  const at::AutoGradMode gradients(at::GradMode::is_enabled() && !step.no_grad);
  const NodeDropout dropout = [&](const at::Tensor& x, double p, int64_t first) {
    return inputs.dropout(x, p, step.number, first);
  };
  const bool stacked = inputs.spread != nullptr;
  const std::string_view name = BaseName(step.node.op());
  // These want all their floats of one type.
  for (size_t i = 1; precision_.operands != at::kFloat && i < stack.size(); ++i) {
    if ((name.starts_with("scatter") || name.starts_with("index_")) && stack[i].isTensor() &&
        stack[i].toTensor().is_floating_point())
      stack[i] = stack[i].toTensor().to(stack[0].toTensor().scalar_type());
  }
  const at::Tensor written =
      step.role == Role::kMaskedWrite && stacked ? MaskedWrite(stack) : at::Tensor();
  if (written.defined()) {
    stack = {IsInPlace(step.node.op()) ? stack[0].toTensor().copy_(written) : written};
  } else if (step.role == Role::kEmbedding && stacked) {
    stack = {Embedding(stack)};
  } else if (name == "group_norm" && !stacked && HasNarrowGroups(stack)) {
    stack[0] = stack[0].toTensor().contiguous();
    step.op->callBoxed(stack);
    stack[0] = stack[0].toTensor().contiguous(at::MemoryFormat::ChannelsLast);
  } else if (step.role == Role::kDropout) {
    stack = {dropout(stack[0].toTensor(), stack[1].toDouble(), 0)};
  } else if (step.role == Role::kChannelDropout) {
    const at::Tensor x = stack[0].toTensor();
    Shape channels(x.dim(), 1);
    std::copy_n(x.sizes().begin(), 2, channels.begin());
    stack = {x * dropout(at::ones(channels, x.options()), stack[1].toDouble(), 0)};
  } else if (step.role == Role::kBatchNorm && inputs.row_mask.defined()) {
    stack = {MaskedBatchNorm(stack, inputs.row_mask)};
  } else if (step.role == Role::kAttention && (stacked || DrawsMask(step.node))) {
    stack = {Attention(stack, dropout)};
  } else if (step.role == Role::kRecurrent) {
    // cuDNN would copy the weights into one buffer at each call.
    stack = Recurrent(*step.op, stack, stacked || !device_.is_cpu(), dropout);
  } else if (step.role == Role::kCell && stacked) {
    stack = RecurrentCell(std::string(absl::StripSuffix(step.op->schema().name(), "_cell")), stack);
  } else if (step.role == Role::kWeightNorm && stacked) {
    stack = {WeightNorm(stack)};
  } else if (step.role >= Role::kCrossEntropy && stacked &&
             !stack[1].toTensor().is_floating_point()) {
    stack = {ClassLoss(stack, step.role == Role::kCrossEntropy)};
  } else if (stacked && step.copying_op) {
    const at::Tensor self = stack[0].toTensor();
    stack[0] = self.clone();
    step.copying_op->callBoxed(stack);
    stack = {self.copy_(stack[0].toTensor())};
  } else {
    step.op->callBoxed(stack);
    if (stack.size() == 1 && stack[0].isList()) stack = stack[0].toList().vec();
  }
  if (!step.is_written) return;
  // Its views must share its memory as they did in the export, whatever layout it came in.
  const at::Tensor plain = stack[0].toTensor().contiguous();
  stack[0] = stacked ? inputs.spread(plain) : plain;
}

std::vector<c10::IValue> GraphRunner::Compute(const GraphInputs& inputs) const {
  std::vector<c10::IValue> values(inputs.state.begin(), inputs.state.end());
  values.insert(values.end(), frozen_.begin(), frozen_.end());
  values.insert(values.end(), {inputs.batch, inputs.targets});
  values.resize(value_count_);
  for (const size_t number : copied_) values[number] = values[number].toTensor().clone();
  c10::Stack stack;
  for (const Step& step : steps_) {
    const auto value_of = [&](const std::string& name) {
      return Operand(step, values[numbers_.at(name)]);
    };
    if (step.role == Role::kNumber) {
      const auto operand = [&](const char* name, const char* of_tensor) {
        const pb::Argument& argument =
            ArgumentOf(step.node, step.node.arguments().contains(name) ? name : of_tensor);
        return BoxArgument(argument, c10::Argument("", c10::NumberType::get()), device_, value_of);
      };
      stack = {ComputeNumber(BaseName(step.node.op()), operand("a", "self"), operand("b", "dim"))};
    } else {
      stack = step.constants;
      for (const auto& [place, argument] : step.variables)
        stack[place] =
            BoxArgument(*argument, step.op->schema().arguments()[place], device_, value_of);
      Call(step, inputs, stack);
    }
    for (size_t i = 0; i < std::min<size_t>(stack.size(), 1 + step.node.more_outputs_size()); ++i)
      values[step.first_output + i] = std::move(stack[i]);
    for (const size_t number : step.last_reads) values[number] = {};
  }
  return values;
}

std::vector<at::Tensor> GraphRunner::Results(const GraphInputs& inputs) const {
  const std::vector<c10::IValue> values = Compute(inputs);
  std::vector<at::Tensor> results;
  for (const std::string& name : graph_.results())
    results.push_back(values[numbers_.at(name)].toTensor());
  return results;
}

GraphOutputs GraphRunner::Run(const GraphInputs& inputs) const {
  const std::vector<c10::IValue> values = Compute(inputs);
  const auto result = [&](const std::string& name) {
    return name.empty() ? at::Tensor() : values[numbers_.at(name)].toTensor().to(at::kFloat);
  };
  return {result(graph_.output()), result(graph_.loss())};
}

}  // namespace fedflock
