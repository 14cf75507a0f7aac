#include "worker/engine/native/plan.h"

#include <algorithm>

#include "worker/engine/native/dropout.h"
#include "worker/engine/native/norm.h"
#include "worker/engine/native/pointwise.h"
#include "worker/engine/native/pool.h"
#include "worker/engine/native/product.h"

namespace fedflock {
namespace {

Geometry GeometryOf(absl::Span<const int64_t> shape) {
  const bool image = shape.size() == 3;
  const int64_t channels = image ? shape[0] : ElementCount(shape);
  return {image ? Extent{shape[1], shape[2]} : Extent{}, channels,
          RoundUp(channels, VectorLanes())};
}

Extent ExtentArgument(const pb::Node& node, std::string_view name, Extent fallback) {
  return ExtentOf(ArgumentOf(node, name).integers().values(), fallback);
}

class Planner {
 public:
  Planner(const pb::ModelGraph& model, bool bf16)
      : bf16_(bf16), rank_(model.input_shape_size()), current_(GeometryOf(model.input_shape())) {
    plan_.input = current_;
    for (const pb::StateTensor& tensor : model.state()) {
      shapes_[tensor.name()].assign(tensor.shape().begin(), tensor.shape().end());
    }
  }

  absl::Status Add(int number, const pb::Node& node) {
    number_ = number;
    node_ = &node;
    if (node.op() == "aten::add_.Scalar") {
      plan_.counters.emplace_back(ArgumentOf(node, "self").tensor(),
                                  ArgumentOf(node, "other").integer());
      return absl::OkStatus();
    }
    if (ArgumentOf(node, node.arguments().contains("self") ? "self" : "input").tensor() != value_) {
      return Unsupported("a branch of the graph");
    }
    RETURN_IF_ERROR(AddByOperator(node.op()));
    after_dropout_ = after_dropout_ || node.op() == "aten::dropout";
    value_ = node.output();
    rank_ = node.shape_size();
    return absl::OkStatus();
  }

  absl::StatusOr<Plan> Finish() && {
    if (current_.pixels() > 1)
      return absl::UnimplementedError("a model whose output is a flattened image");
    return std::move(plan_);
  }

 private:
  absl::Status AddByOperator(std::string_view op) {
    if (op == "aten::conv2d") return Convolution();
    if (op == "aten::linear") return Linear();
    if (op == "aten::max_pool2d") return Pool(PoolSpec::Kind::kMax);
    if (op == "aten::avg_pool2d") return Pool(PoolSpec::Kind::kAverage);
    if (op == "aten::adaptive_avg_pool2d") return Pool(PoolSpec::Kind::kAdaptiveAverage);
    if (op == "aten::batch_norm" || op == "aten::group_norm" || op == "aten::layer_norm")
      return Norm(op);
    if (op == "aten::tanh") return Activate(Activation::kTanh);
    if (op == "aten::sigmoid") return Activate(Activation::kSigmoid);
    if (op == "aten::gelu") {
      return Activate(Argument("approximate").text() == "tanh" ? Activation::kGeluTanh
                                                               : Activation::kGelu);
    }
    if (op == "aten::relu") {
      (plan_.stages.empty() ? plan_.relu_on_input : plan_.stages.back().relu) = true;
    } else if (op == "aten::flatten.using_ints") {
      // Evaluation has no stage for a dropout, but must arrange the weights as training does.
      if (plan_.stages.empty() && !after_dropout_)
        plan_.input = current_ = GeometryOf({current_.channels * current_.pixels()});
    } else if (op != "aten::dropout") {
      return Unsupported(op);
    } else if (const double p = Argument("p").real(); p > 0 && Argument("train").flag()) {
      Append(current_,
             [p, geometry = current_](int64_t, bool) { return MakeDropout(p, geometry); });
    }
    return absl::OkStatus();
  }

  absl::Status Convolution() {
    if (Argument("groups").integer() > 1) return Unsupported("a convolution with groups");
    // Nothing reads the first layer's input in vectors, so a few channels need no padding.
    if (plan_.stages.empty() && current_.channels < kLineFloats)
      plan_.input.pitch = current_.pitch = current_.channels;
    const Shape& weight = shapes_.at(Argument("weight").tensor());
    return Product({.kernel = {weight[2], weight[3]},
                    .stride = ExtentArgument(*node_, "stride", {}),
                    .padding = ExtentArgument(*node_, "padding", {0, 0}),
                    .dilation = ExtentArgument(*node_, "dilation", {})});
  }

  absl::Status Linear() {
    if (rank_ != 1) return Unsupported("a linear layer on an input that is not flat");
    return Product({.kernel = current_.image, .linear = true});
  }

  absl::Status Product(ProductSpec spec) {
    spec.in = current_;
    spec.out = GeometryOf(node_->shape());
    plan_.arrangements[Argument("weight").tensor()] = spec.WeightArrangement();
    Append(spec.out, [spec, bf16 = bf16_](int64_t max_rows, bool relu) {
      ProductSpec sized = spec;
      sized.max_rows = max_rows;
      sized.relu = relu;
      return MakeProduct(sized, bf16);
    }).fuses_relu = true;
    return absl::OkStatus();
  }

  absl::Status Pool(PoolSpec::Kind kind) {
    const Extent kernel = ExtentArgument(*node_, "kernel_size", {});
    const PoolSpec spec{kind,
                        current_,
                        GeometryOf(node_->shape()),
                        kernel,
                        ExtentArgument(*node_, "stride", kernel),
                        ExtentArgument(*node_, "padding", {0, 0}),
                        Argument("count_include_pad").flag()};
    // A ReLU commutes with a maximum, and has fewer values to visit after it.
    const bool takes_relu = kind == PoolSpec::Kind::kMax && !plan_.stages.empty() &&
                            std::exchange(plan_.stages.back().relu, false);
    Append(spec.out, Sized(spec, MakePool)).relu = takes_relu;
    return absl::OkStatus();
  }

  absl::Status Norm(std::string_view op) {
    NormSpec spec{.geometry = current_,
                  .eps = Argument("eps").real(),
                  .momentum = Argument("momentum").real()};
    if (op == "aten::layer_norm") {
      if (Argument("normalized_shape").integers().values_size() != rank_) {
        return Unsupported("a layer norm over part of an example");
      }
      spec.affine_stride = RoundUp(current_.channels, kLineFloats);
      for (const char* name : {"weight", "bias"}) {
        plan_.arrangements[Argument(name).tensor()] = {{current_.channels, current_.pixels()},
                                                       {1, spec.affine_stride}};
      }
    } else if (node_->shape(0) != current_.channels) {
      return Unsupported("a norm by channel on an input that is no image or plain vector");
    } else if (op == "aten::group_norm") {
      spec.groups = Argument("num_groups").integer();
    } else {
      spec.statistics = Argument("training").flag() ? NormSpec::Statistics::kBatch
                                                    : NormSpec::Statistics::kRunning;
    }
    Append(current_, Sized(spec, MakeNorm));
    return absl::OkStatus();
  }

  absl::Status Activate(Activation activation) {
    Append(current_, [activation, geometry = current_](int64_t, bool) {
      return MakeActivation(activation, geometry);
    });
    return absl::OkStatus();
  }

  template <typename Spec>
  static decltype(Stage::make) Sized(const Spec& spec,
                                     std::unique_ptr<Layer> (*make)(const Spec&)) {
    return [spec, make](int64_t max_rows, bool /*relu*/) {
      Spec sized = spec;
      sized.max_rows = max_rows;
      return make(sized);
    };
  }

  Stage& Append(const Geometry& out, decltype(Stage::make) make) {
    current_ = out;
    return plan_.stages.emplace_back(std::move(make), current_, number_, node_);
  }

  const pb::Argument& Argument(std::string_view name) const { return ArgumentOf(*node_, name); }

  absl::Status Unsupported(std::string_view what) const {
    return absl::UnimplementedError(absl::StrCat(what, " (", node_->output(), ")"));
  }

  const bool bf16_;
  absl::flat_hash_map<std::string, Shape> shapes_;
  Plan plan_;
  const pb::Node* node_ = nullptr;
  int number_ = 0;
  bool after_dropout_ = false;
  // The value at the end of the chain so far: its name, its rank in PyTorch, and its layout here.
  std::string value_{kGraphInput};
  int rank_;
  Geometry current_;
};

}  // namespace

absl::StatusOr<Plan> MakePlan(const pb::ModelGraph& model, const pb::Graph& graph, bool bf16) {
  Planner planner(model, bf16);
  for (int number = 0; number < graph.nodes_size(); ++number)
    RETURN_IF_ERROR(planner.Add(number, graph.nodes(number)));
  return std::move(planner).Finish();
}

}  // namespace fedflock
