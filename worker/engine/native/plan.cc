#include "worker/engine/native/plan.h"

#include <algorithm>
#include <functional>

#include "absl/container/flat_hash_set.h"
#include "worker/engine/native/argument_reader.h"

namespace fedflock {
namespace {

// A tensor of the graph that has a row for each example.
struct Value {
  // As in `Stage`. Tensors share a number where a node, such as a flatten, needs no stage.
  int number = 0;
  // In PyTorch, and here.
  Shape shape;
  Geometry geometry;
  // Whether only one node reads that number, and so may change how it is made.
  bool exclusive = false;
};

class Planner {
 public:
  Planner(const pb::ModelGraph& model, bool training, PlanOptions options)
      : model_(model),
        graph_(training ? model.train() : model.eval()),
        training_(training),
        options_(options) {
    for (const pb::StateTensor& tensor : model.state()) state_[tensor.name()] = &tensor;
    ++readers_[graph_.output()];
    for (const pb::Node& node : graph_.nodes()) {
      for (const auto& [name, argument] : node.arguments()) {
        if (argument.has_tensor() && !state_.contains(argument.tensor()))
          branched_ |= ++readers_[argument.tensor()] > 1;
      }
    }
    plan_.input = GeometryOf(model.input_shape());
    current_ = {.geometry = plan_.input, .exclusive = true};
    Name(kGraphInput, model.input_shape());
  }

  absl::StatusOr<Plan> Make() && {
    if (!graph_.loss().empty())
      return absl::UnimplementedError("a model that computes its own loss");
    for (number_ = 0; number_ < graph_.nodes_size(); ++number_)
      RETURN_IF_ERROR(Add(graph_.nodes(number_)));
    for (const pb::Node& node : graph_.nodes()) {
      if (values_.contains(node.output()) && readers_[node.output()] == 0)
        return Unsupported("a result that nothing reads", node.output());
    }
    for (const pb::StateTensor& tensor : model_.state()) {
      if (training_ && tensor.role() == pb::StateTensor::PARAMETER &&
          !used_.contains(tensor.name()))
        return Unsupported("a parameter that nothing uses", tensor.name());
    }
    const auto output = values_.find(graph_.output());
    if (output == values_.end() || output->second.number == 0)
      return absl::UnimplementedError("a model whose output no layer computes");
    if (output->second.shape.size() != 1)
      return absl::UnimplementedError("a model whose output is not one vector for each example");
    if (output->second.geometry.pixels() > 1)
      return absl::UnimplementedError("a model whose output is a flattened image");
    return std::move(plan_);
  }

 private:
  using Handler = std::function<absl::Status(Planner&)>;

  static const absl::flat_hash_map<std::string_view, Handler>& Handlers() {
    using Kind = PoolSpec::Kind;
    static const absl::flat_hash_map<std::string_view, Handler> kHandlers{
        {"aten::conv2d", &Planner::Convolution},
        {"aten::conv2d.padding", &Planner::Convolution},
        {"aten::linear", &Planner::Linear},
        {"aten::max_pool2d", [](Planner& self) { return self.SlidingPool(Kind::kMax); }},
        {"aten::avg_pool2d", [](Planner& self) { return self.SlidingPool(Kind::kAverage); }},
        {"aten::adaptive_avg_pool2d", &Planner::AdaptivePool},
        {"aten::mean.dim", &Planner::Mean},
        {"aten::batch_norm", &Planner::BatchNorm},
        {"aten::group_norm", &Planner::GroupNorm},
        {"aten::layer_norm", &Planner::LayerNorm},
        {"aten::tanh", [](Planner& self) { return self.Activate(Activation::kTanh); }},
        {"aten::sigmoid", [](Planner& self) { return self.Activate(Activation::kSigmoid); }},
        {"aten::gelu", &Planner::Gelu},
        {"aten::relu", &Planner::Relu},
        {"aten::add.Tensor", &Planner::Sum},
        {"aten::flatten.using_ints", &Planner::Flatten},
        {"aten::dropout", &Planner::Dropout}};
    return kHandlers;
  }

  absl::Status Add(const pb::Node& node) {
    node_ = &node;
    arguments_ = ArgumentReader(node);
    if (node.op() == "aten::add_.Scalar") {
      RETURN_IF_ERROR(Counter());
    } else {
      const auto handler = Handlers().find(node.op());
      if (handler == Handlers().end()) return Unsupported(node.op());
      if (!node.more_outputs().empty()) return Unsupported("a node with several results");
      ASSIGN_OR_RETURN(current_, Operand(node.arguments().contains("self") ? "self" : "input"));
      RETURN_IF_ERROR(handler->second(*this));
      Name(node.output(), node.shape());
    }
    const std::optional<std::string_view> unread = arguments_.Unread();
    return unread ? UnsupportedArgument(*unread) : absl::OkStatus();
  }

  absl::Status Counter() {
    const std::string_view name = arguments_.Tensor("self");
    const auto found = state_.find(name);
    if (found == state_.end() || found->second->role() != pb::StateTensor::INTEGER_BUFFER ||
        ElementCount(found->second->shape()) != 1) {
      return Unsupported("an addition in place to anything but a counter", name);
    }
    plan_.counters.emplace_back(name,
                                arguments_.Integer("other", 0) * arguments_.Integer("alpha", 1));
    return absl::OkStatus();
  }

  absl::Status Convolution() {
    RETURN_IF_ERROR(ExpectImage());
    if (arguments_.Integer("groups", 1) != 1) return Unsupported("a convolution with groups");
    const auto weight = state_.find(arguments_.Tensor("weight"));
    if (weight == state_.end() || weight->second->shape_size() != 4) return NotInState("weight");
    ProductSpec spec{.kernel = {weight->second->shape(2), weight->second->shape(3)},
                     .stride = arguments_.Pair("stride", {}),
                     .padding = arguments_.Pair("padding", {0, 0}),
                     .dilation = arguments_.Pair("dilation", {})};
    if (arguments_.Text("padding", "valid") == "same") {
      for (const auto axis : {&Extent::height, &Extent::width}) {
        const int64_t margin = spec.dilation.*axis * (spec.kernel.*axis - 1);
        if (margin % 2 != 0) return Unsupported("a convolution with uneven padding");
        spec.padding.*axis = margin / 2;
      }
    }
    // Nothing reads the first layer's input in vectors, so a few channels need no padding.
    if (OwnsInput() && current_.geometry.channels < kLineFloats)
      plan_.input.pitch = current_.geometry.pitch = current_.geometry.channels;
    return Product(spec);
  }

  absl::Status Linear() {
    if (current_.shape.size() != 1)
      return Unsupported("a linear layer on an input that is not flat");
    return Product({.kernel = current_.geometry.image, .linear = true});
  }

  absl::Status Product(ProductSpec spec) {
    spec.in = current_.geometry;
    spec.out = GeometryOf(node_->shape());
    // Blocks are tuned for the small, deep images of residual networks.
    spec.blocked = branched_ && SuitsBlocks(spec, options_.bf16);
    if (arguments_.Tensor("weight").empty()) return NotInState("weight");
    RETURN_IF_ERROR(Use("weight", spec.out.channels * spec.taps()));
    RETURN_IF_ERROR(Use("bias", spec.out.channels));
    plan_.arrangements[arguments_.Tensor("weight")] = spec.WeightArrangement();
    Append(spec.out, spec).fuses_relu = true;
    return absl::OkStatus();
  }

  absl::Status SlidingPool(PoolSpec::Kind kind) {
    if (arguments_.Pair("dilation", {}) != Extent{}) return UnsupportedArgument("dilation");
    // The node's shape accounts for it.
    arguments_.Flag("ceil_mode", false);
    const Extent kernel = arguments_.Pair("kernel_size", {});
    return Pool({.kind = kind,
                 .kernel = kernel,
                 .stride = arguments_.Pair("stride", kernel),
                 .padding = arguments_.Pair("padding", {0, 0}),
                 .count_padding = arguments_.Flag("count_include_pad", true)});
  }

  absl::Status AdaptivePool() {
    // The node's shape repeats it.
    arguments_.Integers("output_size");
    return Pool({.kind = PoolSpec::Kind::kAdaptiveAverage});
  }

  absl::Status Mean() {
    Shape dimensions = arguments_.Integers("dim");
    for (int64_t& dimension : dimensions) dimension = FromStart(dimension);
    std::ranges::sort(dimensions);
    if (dimensions != Shape{2, 3}) return Unsupported("a mean over anything but an image's pixels");
    // Either way the output is one pixel.
    arguments_.Flag("keepdim", false);
    return Pool({.kind = PoolSpec::Kind::kAdaptiveAverage});
  }

  absl::Status Pool(PoolSpec spec) {
    RETURN_IF_ERROR(ExpectImage());
    spec.in = current_.geometry;
    spec.out = GeometryOf(node_->shape());
    // A ReLU commutes with a maximum, and has fewer values to visit after it.
    const bool takes_relu = spec.kind == PoolSpec::Kind::kMax && current_.exclusive &&
                            current_.number > 0 && std::exchange(Producer().relu, false);
    Append(spec.out, spec).relu = takes_relu;
    return absl::OkStatus();
  }

  absl::Status BatchNorm() {
    RETURN_IF_ERROR(ExpectChannels());
    for (const char* name : {"running_mean", "running_var"})
      RETURN_IF_ERROR(Use(name, current_.geometry.channels, pb::StateTensor::FLOAT_BUFFER));
    const bool measures = arguments_.Flag("training", false);
    const bool tracks = !arguments_.Tensor("running_mean").empty();
    if (tracks == arguments_.Tensor("running_var").empty() || (!tracks && !measures))
      return Unsupported("a batch norm that lacks a running statistic");
    if (training_ && !measures)
      return Unsupported("a batch norm that trains on running statistics");
    if (!training_ && measures && tracks)
      return Unsupported("a batch norm that updates its statistics in evaluation");
    return Norm(
        {.statistics = measures ? NormSpec::Statistics::kBatch : NormSpec::Statistics::kRunning,
         .momentum = arguments_.Real("momentum", 0.1)},
        current_.geometry.channels);
  }

  absl::Status GroupNorm() {
    RETURN_IF_ERROR(ExpectChannels());
    return Norm({.groups = arguments_.Integer("num_groups", 1)}, current_.geometry.channels);
  }

  absl::Status LayerNorm() {
    if (arguments_.Integers("normalized_shape") != current_.shape)
      return Unsupported("a layer norm over part of an example");
    const Geometry& geometry = current_.geometry;
    const int64_t stride = RoundUp(geometry.channels, kLineFloats);
    for (const char* name : {"weight", "bias"}) {
      const std::string_view tensor = arguments_.Tensor(name);
      if (!tensor.empty())
        plan_.arrangements[tensor] = {{geometry.channels, geometry.pixels()}, {1, stride}};
    }
    // The schema's spelling, in this operator alone.
    arguments_.Flag("cudnn_enable", true);
    return Norm({.affine_stride = stride}, ElementCount(current_.shape));
  }

  absl::Status Norm(NormSpec spec, int64_t affine_size) {
    for (const char* name : {"weight", "bias"}) RETURN_IF_ERROR(Use(name, affine_size));
    if (arguments_.Tensor("weight").empty() && !arguments_.Tensor("bias").empty())
      return Unsupported("a norm with a bias but no weight");
    arguments_.Flag("cudnn_enabled", true);
    spec.geometry = current_.geometry;
    spec.eps = arguments_.Real("eps", 1e-5);
    Append(spec.geometry, spec);
    return absl::OkStatus();
  }

  absl::Status Gelu() {
    return Activate(arguments_.Text("approximate", "none") == "tanh" ? Activation::kGeluTanh
                                                                     : Activation::kGelu);
  }

  absl::Status Activate(Activation activation) {
    Append(current_.geometry, activation);
    return absl::OkStatus();
  }

  absl::Status Relu() {
    if (!current_.exclusive) Append(current_.geometry, {});
    (current_.number == 0 ? plan_.relu_on_input : Producer().relu) = true;
    return absl::OkStatus();
  }

  absl::Status Sum() {
    if (arguments_.Real("alpha", 1) != 1) return UnsupportedArgument("alpha");
    ASSIGN_OR_RETURN(const Value other, Operand("other"));
    if (other.shape != current_.shape) return Unsupported("a sum that broadcasts");
    if (other.geometry.image != current_.geometry.image)
      return Unsupported("a sum of flattened images of different shapes");
    Stage& stage = Append(current_.geometry, {});
    stage.addend = other.number;
    stage.fuses_relu = true;
    return absl::OkStatus();
  }

  absl::Status Flatten() {
    if (FromStart(arguments_.Integer("start_dim", 0)) != 1 ||
        FromStart(arguments_.Integer("end_dim", -1)) != std::ssize(current_.shape)) {
      return Unsupported("a flatten of anything but whole examples");
    }
    // Evaluation has no stage for a dropout, but must arrange the weights as training does.
    if (OwnsInput() && !after_dropout_)
      plan_.input = current_.geometry = GeometryOf({ElementCount(current_.shape)});
    return absl::OkStatus();
  }

  absl::Status Dropout() {
    after_dropout_ = true;
    const double p = arguments_.Real("p", 0);
    if (!arguments_.Flag("train", false) || p == 0) return absl::OkStatus();
    if (!training_) return Unsupported("a dropout in evaluation");
    Append(current_.geometry, DropoutSpec{p});
    return absl::OkStatus();
  }

  absl::StatusOr<Value> Operand(std::string_view argument) {
    const auto found = values_.find(arguments_.Tensor(argument));
    if (found != values_.end()) return found->second;
    return Unsupported(
        absl::StrCat(node_->op(), " of something that does not come from the input"));
  }

  // Claims the tensor that `argument` names, if any, for this node alone: a step in place changes a
  // weight as soon as its layer has been passed.
  absl::Status Use(std::string_view argument, int64_t elements,
                   pb::StateTensor::Role role = pb::StateTensor::PARAMETER) {
    const std::string_view name = arguments_.Tensor(argument);
    if (name.empty()) return absl::OkStatus();
    const auto found = state_.find(name);
    if (found == state_.end() || found->second->role() != role) return NotInState(argument);
    if (ElementCount(found->second->shape()) != elements)
      return Unsupported(absl::StrCat("a `", argument, "` that broadcasts"));
    return used_.insert(name).second ? absl::OkStatus()
                                     : Unsupported("a tensor that is used twice", name);
  }

  absl::Status ExpectImage() const {
    if (current_.shape.size() == 3) return absl::OkStatus();
    return Unsupported(absl::StrCat(node_->op(), " on an input that is no image"));
  }

  absl::Status ExpectChannels() const {
    if (!current_.shape.empty() && current_.shape[0] == current_.geometry.channels)
      return absl::OkStatus();
    return Unsupported("a norm by channel on an input that is no image or plain vector");
  }

  // A dimension of the node's input, with the batch as 0.
  int64_t FromStart(int64_t dimension) const {
    return dimension < 0 ? dimension + std::ssize(current_.shape) + 1 : dimension;
  }
  bool OwnsInput() const { return current_.number == 0 && current_.exclusive; }
  Stage& Producer() { return plan_.stages[current_.number - 1]; }

  Geometry GeometryOf(absl::Span<const int64_t> shape) const {
    const bool image = shape.size() == 3;
    const int64_t channels = image ? shape[0] : ElementCount(shape);
    return {image ? Extent{shape[1], shape[2]} : Extent{}, channels,
            RoundUp(channels, options_.lanes)};
  }

  Stage& Append(Geometry out, const LayerSpec& spec) {
    Stage& stage = plan_.stages.emplace_back(spec, out, number_, node_, current_.number);
    current_ = {
        .number = static_cast<int>(plan_.stages.size()), .geometry = out, .exclusive = true};
    return stage;
  }

  void Name(std::string_view name, absl::Span<const int64_t> shape) {
    current_.shape.assign(shape.begin(), shape.end());
    current_.exclusive = current_.exclusive && readers_[name] == 1;
    values_[name] = current_;
  }

  static absl::Status Unsupported(std::string_view what, std::string_view where) {
    return absl::UnimplementedError(absl::StrCat(what, " (", where, ")"));
  }
  absl::Status Unsupported(std::string_view what) const {
    return Unsupported(what, node_->output());
  }
  absl::Status UnsupportedArgument(std::string_view name) const {
    return Unsupported(absl::StrCat(node_->op(), " with this `", name, "`"));
  }
  absl::Status NotInState(std::string_view argument) const {
    return Unsupported(absl::StrCat("a `", argument, "` that is computed or does not train"));
  }

  const pb::ModelGraph& model_;
  const pb::Graph& graph_;
  const bool training_;
  const PlanOptions options_;
  // By name, like the three below.
  absl::flat_hash_map<std::string_view, const pb::StateTensor*> state_;
  absl::flat_hash_set<std::string_view> used_;
  absl::flat_hash_map<std::string_view, int> readers_;
  absl::flat_hash_map<std::string_view, Value> values_;
  bool branched_ = false;
  bool after_dropout_ = false;
  Plan plan_;

  // The node being added. Its handler turns `current_` from its input into its output.
  int number_ = 0;
  const pb::Node* node_ = nullptr;
  ArgumentReader arguments_{pb::Node::default_instance()};
  Value current_;
};

}  // namespace

absl::StatusOr<Plans> MakePlans(const pb::ModelGraph& model, PlanOptions options) {
  if (!model.frozen().empty() || std::ranges::any_of(model.state(), &pb::StateTensor::is_frozen))
    return absl::UnimplementedError("a model with frozen tensors");
  Plans plans;
  ASSIGN_OR_RETURN(plans.train, Planner(model, /*training=*/true, options).Make());
  ASSIGN_OR_RETURN(plans.eval, Planner(model, /*training=*/false, options).Make());
  if (plans.train.arrangements != plans.eval.arrangements)
    return absl::UnimplementedError("a model that uses its weights differently in evaluation");
  return plans;
}

absl::Status CheckLoss(const Job& job) {
  const pb::Model& model = job.experiment.model();
  if (model.loss() == pb::Model::own)
    return absl::UnimplementedError("a model that computes its own loss");
  if (model.loss() != pb::Model::cross_entropy) return absl::OkStatus();
  const auto is_class = [classes = static_cast<float>(ElementCount(job.model.output_shape()))](
                            float label) { return label >= 0 && label < classes; };
  if ((model.has_ignore_label() && is_class(static_cast<float>(model.ignore_label()))) ||
      !std::ranges::all_of(job.store.train().y, is_class) ||
      !std::ranges::all_of(job.store.test().y, is_class)) {
    return absl::UnimplementedError("a loss that leaves out `model.ignore_label`");
  }
  return absl::OkStatus();
}

}  // namespace fedflock
