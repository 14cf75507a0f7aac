#include "worker/engine/fused/fused_graph.h"

#include <bit>

#include "common/user_method.h"
#include "worker/flat/formulas.h"

namespace fedflock {
namespace {

// A pixel's channels are whole loads of 16 bytes, in bf16 too.
constexpr int64_t kChannelMultiple = 8;
// Kernels count a slot's bytes in 32 bits, with room for offsets into the padding.
constexpr int64_t kMaxValues = int64_t{1} << 28;
// Each pixel of a stride has a kernel of its own on the way back.
constexpr int64_t kMaxStrideArea = 16;
// A byte says where in its window a maximum is.
constexpr int64_t kMaxWindowArea = 256;

bool IsPlainMaxPool(const PoolSpec& pool) {
  return pool.kind == PoolSpec::Kind::kMax && pool.kernel == Extent{2, 2} &&
         pool.stride == Extent{2, 2} && pool.padding == Extent{0, 0} &&
         pool.out.image == Extent{pool.in.image.height / 2, pool.in.image.width / 2};
}

absl::Status CheckStage(const Stage& stage, bool input_learns, int64_t batch) {
  const auto refuse = [&](std::string_view what) {
    return absl::UnimplementedError(absl::StrCat(what, " (", stage.node->output(), ")"));
  };
  if (stage.out.size() > kMaxValues / batch) return refuse("so large a batch of a layer's outputs");
  if (const auto* product = std::get_if<ProductSpec>(&stage.spec)) {
    if (product->kernel.area() * product->in.pitch > kMaxValues / product->out.pitch)
      return refuse("so large a weight");
    if (input_learns && product->stride.area() > kMaxStrideArea) return refuse("so long a stride");
  }
  const auto* pool = std::get_if<PoolSpec>(&stage.spec);
  if (pool != nullptr && pool->kind == PoolSpec::Kind::kMax && pool->kernel.area() > kMaxWindowArea)
    return refuse("so large a max-pool");
  return absl::OkStatus();
}

// A row for each tap and channel of the input, gaps included, and a column for each of the output.
Arrangement WeightArrangement(const ProductSpec& spec) {
  const int64_t tap = spec.in.pitch * spec.out.pitch;
  return {{spec.out.channels, spec.in.channels, spec.kernel.height, spec.kernel.width},
          {1, spec.out.pitch, spec.kernel.width * tap, tap},
          spec.kernel.area() * tap};
}

class Fuser {
 public:
  Fuser(const Plan& plan, int precision)
      : plan_(plan),
        graph_{
            .precision = precision, .counters = plan.counters, .arrangements = plan.arrangements},
        readers_(plan.stages.size() + 1) {
    for (const Stage& stage : plan.stages) {
      ++readers_[stage.input];
      if (stage.addend >= 0) ++readers_[stage.addend];
    }
    AddValue(plan.input).shape.relu = plan.relu_on_input ? 1 : 0;
  }

  absl::StatusOr<FusedGraph> Make(int64_t batch) && {
    if (plan_.input.size() > kMaxValues / batch)
      return absl::UnimplementedError("so large a batch of examples");
    for (const Stage& stage : plan_.stages) {
      RETURN_IF_ERROR(CheckStage(stage, graph_.values[numbers_[stage.input]].learns, batch));
      if (JoinsInput(stage)) {
        numbers_.push_back(numbers_[stage.input]);
      } else {
        AddLayer(stage);
      }
      Finish(stage, graph_.values[numbers_.back()]);
    }
    if (!graph_.values.back().learns) return absl::UnimplementedError("a model with no parameters");
    graph_.values.back().shape.bytes = sizeof(float);
    return std::move(graph_);
  }

 private:
  FusedValue& AddValue(const Geometry& geometry) {
    const int bytes = graph_.precision == kernels::kBf16 ? 2 : 4;
    numbers_.push_back(static_cast<int>(graph_.values.size()));
    return graph_.values.emplace_back(
        kernels::ValueShape{PairOf(geometry.image), static_cast<int>(geometry.channels),
                            static_cast<int>(geometry.pitch), bytes, bytes});
  }

  // Whether the kernel that writes the stage's input can do its work too.
  bool JoinsInput(const Stage& stage) const {
    if (readers_[stage.input] > 1 || graph_.values[numbers_[stage.input]].dropout_node >= 0)
      return false;
    if (std::holds_alternative<DropoutSpec>(stage.spec)) return true;
    const auto* pool = std::get_if<PoolSpec>(&stage.spec);
    if (pool == nullptr || !IsPlainMaxPool(*pool) || stage.input == 0) return false;
    const Stage& producer = plan_.stages[stage.input - 1];
    return std::holds_alternative<ProductSpec>(producer.spec) && !producer.relu;
  }

  void AddLayer(const Stage& stage) {
    const FusedLayer layer{stage.spec, stage.node, numbers_[stage.input],
                           stage.addend < 0 ? -1 : numbers_[stage.addend],
                           static_cast<int>(graph_.values.size())};
    const std::string& weight = ArgumentOf(*stage.node, "weight").tensor();
    const bool learns = !weight.empty() || graph_.values[layer.input].learns ||
                        (layer.addend >= 0 && graph_.values[layer.addend].learns);
    AddValue(stage.out).learns = learns;
    if (const auto* product = std::get_if<ProductSpec>(&stage.spec))
      graph_.arrangements[weight] = WeightArrangement(*product);
    graph_.layers.push_back(layer);
  }

  // Notes what the stage does to its output before it is stored.
  void Finish(const Stage& stage, FusedValue& value) const {
    if (stage.relu) value.shape.relu = 1;
    if (const auto* dropout = std::get_if<DropoutSpec>(&stage.spec)) {
      const DropoutRate rate(dropout->p);
      value.dropout_node = stage.number;
      value.shape.dropout_threshold = static_cast<int>(rate.threshold);
      value.shape.dropout_scale = std::bit_cast<int>(rate.scale);
    }
    if (const auto* pool = std::get_if<PoolSpec>(&stage.spec)) {
      value.is_maximum = pool->kind == PoolSpec::Kind::kMax;
      if (numbers_.back() == numbers_[stage.input])
        value.shape.unpooled = std::exchange(value.shape.image, PairOf(stage.out.image));
    }
  }

  const Plan& plan_;
  FusedGraph graph_;
  // For each of the plan's values: how many stages read it, and its number in the result.
  std::vector<int> readers_;
  std::vector<int> numbers_;
};

}  // namespace

absl::StatusOr<FusedGraph> Fuse(const Job& job) {
  const pb::Experiment::Precision precision = job.experiment.precision();
  if (precision == pb::Experiment::fp16) return absl::UnimplementedError("fp16");
  if (HasFunction(job.model.method(), "loss")) return absl::UnimplementedError("a method's loss");
  ASSIGN_OR_RETURN(const Plans plans, MakePlans(job.model, {.lanes = kChannelMultiple}));
  RETURN_IF_ERROR(CheckLoss(job));
  return Fuser(plans.train, precision == pb::Experiment::bf16   ? kernels::kBf16
                            : precision == pb::Experiment::tf32 ? kernels::kTf32
                                                                : kernels::kFp32)
      .Make(job.LargestBatch());
}

}  // namespace fedflock
