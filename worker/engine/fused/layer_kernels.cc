#include "worker/engine/fused/layer_kernels.h"

#include <array>
#include <bit>
#include <ranges>
#include <utility>

#include "worker/engine/fused/products.h"

namespace fedflock {
namespace {

using kernels::Count;
using kernels::Groups;
using kernels::ValueShape;

constexpr int kThreads = 128;

std::string Literal(const std::string& type) { return type; }
std::string Literal(int number) { return absl::StrCat(number); }
std::string Literal(bool flag) { return flag ? "true" : "false"; }

// The braces of members may be left out.
template <typename Ints>
std::string Aggregate(std::string_view type, const Ints& ints) {
  return absl::StrCat(
      type, "{",
      absl::StrJoin(std::bit_cast<std::array<int, sizeof(Ints) / sizeof(int)>>(ints), ","), "}");
}
std::string Literal(const ValueShape& shape) { return Aggregate("ValueShape", shape); }
std::string Literal(const kernels::Patches& shape) { return Aggregate("Patches", shape); }
std::string Literal(const kernels::ProductShape& shape) { return Aggregate("ProductShape", shape); }
std::string Literal(const kernels::PoolShape& shape) { return Aggregate("PoolShape", shape); }
std::string Literal(const kernels::NormShape& shape) { return Aggregate("NormShape", shape); }

template <typename... Arguments>
std::string Instance(std::string_view name, const Arguments&... arguments) {
  return absl::StrCat(name, "<", absl::StrJoin(std::array{Literal(arguments)...}, ", "), ">");
}

int FunctionOf(const LayerSpec& spec) {
  // In the order of `Activation`.
  constexpr int kFunctions[] = {kernels::kTanh, kernels::kSigmoid, kernels::kGelu,
                                kernels::kGeluTanh};
  const auto* activation = std::get_if<Activation>(&spec);
  return activation == nullptr ? kernels::kIdentity : kFunctions[std::to_underlying(*activation)];
}

kernels::PoolShape ShapeOf(const PoolSpec& spec) {
  // In the order of `PoolSpec::Kind`.
  constexpr int kKinds[] = {kernels::kMaxPool, kernels::kAveragePool, kernels::kAdaptivePool};
  return {kKinds[std::to_underlying(spec.kind)], PairOf(spec.kernel), PairOf(spec.stride),
          PairOf(spec.padding), spec.count_padding ? 1 : 0};
}

kernels::NormShape ShapeOf(const NormSpec& spec) {
  return {spec.statistics == NormSpec::Statistics::kBatch ? 0 : static_cast<int>(spec.groups),
          static_cast<int>(spec.affine_stride)};
}

class CallWriter {
 public:
  CallWriter(const Job& job, const FusedGraph& graph, Occupancy occupancy)
      : job_(job), graph_(graph), occupancy_(occupancy), has_gradient_(graph.values.size()) {}

  std::vector<KernelCall> Write(ExampleForm examples) && {
    const ValueShape& input = graph_.values.front().shape;
    const int run = kernels::WidestRun(input.size(), 4);
    AddThreads(Instance("Gather", input, examples.bytes, examples.raw, run),
               {.per_row = input.size() / run})
        .out = 0;
    for (const FusedLayer& layer : graph_.layers) {
      layer_ = &layer;
      std::visit([&](const auto& spec) { Forward(spec); }, layer.spec);
    }
    layer_ = nullptr;
    AddThreads(Instance("Loss", graph_.values.back().shape, LossKind()),
               {.per_row = kernels::kWarpSize})
        .in = static_cast<int>(graph_.values.size()) - 1;
    for (const FusedLayer& layer : graph_.layers | std::views::reverse) {
      layer_ = &layer;
      if (Learns(layer.output)) std::visit([&](const auto& spec) { Backward(spec); }, layer.spec);
    }
    return std::move(calls_);
  }

 private:
  const ValueShape& In() const { return graph_.values[layer_->input].shape; }
  const ValueShape& Out() const { return graph_.values[layer_->output].shape; }
  bool Has(const char* tensor) const { return !ArgumentOf(*layer_->node, tensor).tensor().empty(); }
  bool Learns(int value) const { return value >= 0 && graph_.values[value].learns; }
  // Whether a later reader of `value` has written a gradient, to which this one must add its own.
  bool Adds(int value) { return std::exchange(has_gradient_[value], 1) != 0; }

  int LossKind() const {
    const pb::Model::Loss loss = job_.experiment.model().loss();
    if (loss == pb::Model::mse) return kernels::kSquaredError;
    return loss == pb::Model::bce_with_logits ? kernels::kBinaryCrossEntropy
                                              : kernels::kCrossEntropy;
  }

  KernelCall& Add(KernelCode code, std::function<int64_t(int)> blocks) {
    KernelCall& call = calls_.emplace_back(std::move(code), std::move(blocks), layer_);
    if (layer_ != nullptr)
      std::tie(call.in, call.addend, call.out) =
          std::tie(layer_->input, layer_->addend, layer_->output);
    return call;
  }
  KernelCall& AddThreads(std::string type, Count threads) {
    return Add({std::move(type), kThreads},
               [=](int rows) { return Groups(threads.At(rows), kThreads); });
  }
  KernelCall& AddRuns(std::string type, const ValueShape& value) {
    return AddThreads(std::move(type), {.per_row = value.size() / 4});
  }

  // Activations, sums, and ReLUs and dropouts that no other kernel could take.
  template <typename Spec>
  void Forward(const Spec& /*spec*/) {
    const ValueShape addend =
        layer_->addend < 0 ? ValueShape{} : graph_.values[layer_->addend].shape;
    AddRuns(Instance("Pointwise", In(), addend, Out(), FunctionOf(layer_->spec)), Out());
  }
  template <typename Spec>
  void Backward(const Spec& /*spec*/) {
    for (const int value : {layer_->addend, layer_->input}) {
      if (!Learns(value)) continue;
      AddRuns(Instance("PointwiseGradient", graph_.values[value].shape, Out(),
                       FunctionOf(layer_->spec), Adds(value)),
              Out())
          .in = value;
    }
  }

  void Forward(const PoolSpec& spec) {
    AddRuns(Instance("Pool", In(), Out(), ShapeOf(spec)), Out());
  }
  void Backward(const PoolSpec& spec) {
    AddRuns(Instance("PoolGradient", In(), Out(), ShapeOf(spec), Adds(layer_->input)), In());
  }

  void AddNorm(std::string type, const kernels::NormShape& norm, Count blocks) {
    constexpr int kSharedBytes = kernels::kNormThreads / kernels::kWarpSize * sizeof(float);
    Add({std::move(type), kernels::kNormThreads, kSharedBytes}, [=](int rows) {
      return blocks.At(rows);
    }).scratch_floats = 2 * (norm.groups == 0 ? In().channels : batch_ * norm.groups);
  }
  Count SetsOf(const kernels::NormShape& norm) const {
    return {norm.groups == 0 ? In().channels / norm.run(In().channels) : 0, norm.groups};
  }
  void Forward(const NormSpec& spec) {
    const kernels::NormShape norm = ShapeOf(spec);
    AddNorm(Instance("Norm", In(), Out(), norm), norm, SetsOf(norm));
  }
  void Backward(const NormSpec& spec) {
    const kernels::NormShape norm = ShapeOf(spec);
    if (Learns(layer_->input))
      AddNorm(Instance("NormGradient", In(), Out(), norm, Adds(layer_->input)), norm, SetsOf(norm));
    if (!Has("weight")) return;
    const int scales = In().channels * (norm.affine_stride == 0 ? 1 : In().image.area());
    AddNorm(Instance("AffineGradient", In(), Out(), norm), norm,
            {scales / norm.run(In().channels)});
  }

  void AddProduct(kernels::ProductShape shape, const std::string& role) {
    const kernels::Tiling tiling = shape.tiling = graph_.tiling(shape, occupancy_);
    const int64_t scratch =
        tiling.splits == 1 ? 0 : int64_t{tiling.splits} * shape.rows.At(batch_) * shape.columns;
    Add({Instance("Product", shape, role), tiling.threads(),
         tiling.stages > 1 ? tiling.stages * shape.stage_bytes() : 0},
        [=](int rows) {
          return Groups(shape.rows.At(rows), tiling.block().y) *
                 Groups(shape.columns, tiling.block().x) * tiling.splits;
        })
        .scratch_floats = scratch;
    if (tiling.splits == 1) return;
    const int runs = shape.columns / 4;
    AddThreads(Instance("JoinParts", shape, role),
               {shape.rows.fixed * runs, shape.rows.per_row * runs})
        .scratch_floats = scratch;
  }
  LayerProducts Products(const ProductSpec& spec) const {
    return ProductsOf(spec, In(), Out(), Has("bias"),
                      {.precision = graph_.precision, .batch = batch_});
  }
  void Forward(const ProductSpec& spec) {
    AddProduct(Products(spec).forward, Instance("Forward", In(), Out(), Has("bias")));
  }
  // The weights change last, since the input's gradient needs them as they were.
  void Backward(const ProductSpec& spec) {
    const LayerProducts products = Products(spec);
    if (Learns(layer_->input)) {
      const bool adds = Adds(layer_->input);
      for (const auto& [shape, places] : products.input_gradients)
        AddProduct(shape, Instance("InputGradient", In(), Out(), places, adds));
    }
    AddProduct(products.weight_gradient,
               Instance("WeightGradient", In(), Out(), products.forward.depth.fixed));
  }

  const Job& job_;
  const FusedGraph& graph_;
  const Occupancy occupancy_;
  const int batch_ = static_cast<int>(job_.LargestBatch());
  std::vector<uint8_t> has_gradient_;
  const FusedLayer* layer_ = nullptr;
  std::vector<KernelCall> calls_;
};

}  // namespace

std::vector<KernelCall> CallsOf(const Job& job, const FusedGraph& graph, ExampleForm examples,
                                Occupancy occupancy) {
  return CallWriter(job, graph, occupancy).Write(examples);
}

}  // namespace fedflock
