#include "worker/engine/native/native_network.h"

#include <algorithm>
#include <vector>

#include "absl/functional/overload.h"
#include "common/protocol.h"
#include "worker/engine/native/gradients.h"
#include "worker/engine/native/lookahead.h"
#include "worker/engine/native/plan.h"
#include "worker/engine/native/pointwise.h"
#include "worker/engine/user/row_function.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

// A larger batch goes in several passes, where its rows do not affect each other. That bounds the
// memory of `batch_size: full`.
constexpr int64_t kMaxPassRows = 256;
constexpr int64_t kMaxPassFloats = int64_t{16} << 20;
// It also keeps a pass's values in the second-level cache, unless they are few beside the weights,
// which each pass moves again.
constexpr int64_t kCachedFloats = int64_t{256} << 10;
constexpr int64_t kFloatsPerWeight = 4;

int64_t PassRows(const Plan& plan, const pb::Graph& graph, int64_t weights, int64_t batch) {
  if (MixesRows(graph)) return batch;
  int64_t floats = plan.input.size();
  for (const Stage& stage : plan.stages) floats += stage.out.size();
  const int64_t room = std::clamp(kFloatsPerWeight * weights, kCachedFloats, kMaxPassFloats);
  return CeilDiv(batch, CeilDiv(batch, std::clamp<int64_t>(room / floats, 1, kMaxPassRows)));
}

// Null for a stage that has no layer.
std::unique_ptr<Layer> MakeLayer(const Stage& stage, int64_t max_rows, bool bf16) {
  const auto sized = [&](auto spec) {
    spec.max_rows = max_rows;
    return spec;
  };
  return std::visit(
      absl::Overload{[](std::monostate) { return std::unique_ptr<Layer>(); },
                     [&](ProductSpec spec) {
                       spec.relu = stage.relu;
                       return MakeProduct(sized(spec), bf16);
                     },
                     [&](const PoolSpec& spec) { return MakePool(sized(spec)); },
                     [&](const NormSpec& spec) { return MakeNorm(sized(spec)); },
                     [&](Activation activation) { return MakeActivation(activation, stage.out); },
                     [&](DropoutSpec spec) { return MakeDropout(spec.p, stage.out); }},
      stage.spec);
}

// Null unless the first stage alone reads the examples, nothing else touches its weights between
// steps, and a window pays. A random crop is drawn by step, and bf16 rounds the weight at each.
std::unique_ptr<Lookahead> MakeLookahead(const Job& job, const Plan& plan, int64_t pass_rows) {
  if (!job.StepsPlainly() || pass_rows < job.LargestBatch() ||
      job.guidance() != Job::Guidance::kNone || job.Augments() ||
      job.experiment.precision() == pb::Experiment::bf16)
    return nullptr;
  const auto reads_examples = [](const Stage& stage) {
    return stage.input == 0 || stage.addend == 0;
  };
  const auto* product = std::get_if<ProductSpec>(&plan.stages[0].spec);
  if (product == nullptr || std::ranges::count_if(plan.stages, reads_examples) > 1) return nullptr;
  ProductSpec spec = *product;
  spec.relu = plan.stages[0].relu;
  spec.max_rows = pass_rows;
  return Lookahead::WindowFor(spec) == 0 ? nullptr : std::make_unique<Lookahead>(spec);
}

template <typename T>
T* At(T* buffer, int64_t offset) {
  return offset < 0 || buffer == nullptr ? nullptr : buffer + offset;
}

class NativeNetwork final : public Network {
 public:
  // `lookahead` is the first stage's layer, unless it is null.
  NativeNetwork(const Job& job, const Plan& plan, const StateLayout& layout, int64_t pass_rows,
                std::unique_ptr<Lookahead> lookahead = nullptr)
      : job_(job),
        lookahead_(lookahead.get()),
        input_(plan.input),
        relu_on_input_(plan.relu_on_input),
        pass_rows_(pass_rows),
        x_(RoundUp(pass_rows * input_.size(), kLineFloats)),
        gatherer_(job),
        example_(ElementCount(job.model.input_shape())) {
    int64_t scratch = 0;
    int64_t widest = 0;
    for (const Stage& stage : plan.stages) {
      const auto offset = [&](const char* name) {
        return layout.OffsetOf(ArgumentOf(*stage.node, name).tensor());
      };
      Step& step = steps_.emplace_back(
          stage,
          lookahead != nullptr
              ? std::exchange(lookahead, nullptr)
              : MakeLayer(stage, pass_rows, job.experiment.precision() == pb::Experiment::bf16),
          FloatBuffer(pass_rows * stage.out.size()), offset("weight"), offset("bias"),
          offset("running_mean"), offset("running_var"));
      step.x = ValueAt(stage.input);
      step.input_learns = Learns(stage.input);
      step.learns = step.weight >= 0 || step.input_learns || Learns(stage.addend);
      step.input_size = stage.input == 0 ? input_.size() : plan.stages[stage.input - 1].out.size();
      if (step.layer != nullptr) scratch = std::max(scratch, step.layer->scratch_floats());
      widest = std::max(widest, std::ssize(step.y));
    }
    scratch_.resize(scratch);
    gradients_ = Gradients(std::ssize(steps_) + 1, widest);
    for (const auto& [name, step] : plan.counters)
      counters_.emplace_back(layout.OffsetOf(name), step);
  }

  bool CanStepInPlace(int64_t rows) const override { return rows <= pass_rows_; }

  double AddGradient(const ClientBatches& batch, HostState state, float scale,
                     float* target) override {
    const Table& table = job_.store.train();
    const absl::Span<const int32_t> all = batch.rows();
    for (const auto& [offset, step] : counters_) state.integers[offset] += step;
    double loss = 0;
    for (int64_t first = 0; first < std::ssize(all); first += pass_rows_) {
      const absl::Span<const int32_t> rows = all.subspan(first, pass_rows_);
      for (Step& step : steps_) {
        Bind(step, std::ssize(rows), state.floats);
        step.pass.weight_target = At(target, step.weight);
        step.pass.bias_target = At(target, step.bias);
        step.pass.scale = scale;
        step.pass.first_row = first;
        if (step.weight < 0 && step.layer != nullptr)
          step.pass.dropout_key = batch.DropoutKey(step.stage.number);
      }
      const absl::Span<const int32_t> remaining = batch.remaining_rows().subspan(first);
      const size_t gathered = lookahead_ == nullptr ? rows.size() : lookahead_->window();
      if (batch.step() == 1) PrefetchRows(table, remaining.subspan(0, gathered));
      if (lookahead_ == nullptr) {
        Gather(std::ssize(rows), x_.data(), input_.size(),
               [&](int64_t i, float* out) { gatherer_.Gather(batch, first + i, out); });
      } else if (batch.step() == 1 || lookahead_->settled()) {
        BeginWindow(remaining.subspan(0, gathered));
      }
      // In two halves, since a core can wait for only so many lines at once.
      const absl::Span<const int32_t> upcoming =
          remaining.subspan(std::min(gathered, remaining.size()), pass_rows_);
      PrefetchRows(table, upcoming.first(upcoming.size() / 2));
      Forward();
      float* dy = gradients_.Borrow();
      loss += Loss(table, rows, 1 / static_cast<float>(all.size()), dy);
      gradients_.Add(static_cast<int>(steps_.size()), dy,
                     std::ssize(rows) * steps_.back().stage.out.size());
      PrefetchRows(table, upcoming.subspan(upcoming.size() / 2));
      Backward();
    }
    return loss;
  }

  void Predict(const Table& table, absl::Span<const int32_t> all, HostState state,
               float* outputs) override {
    const Step& last = steps_.back();
    for (int64_t first = 0; first < std::ssize(all); first += pass_rows_) {
      const absl::Span<const int32_t> rows = all.subspan(first, pass_rows_);
      for (Step& step : steps_) Bind(step, std::ssize(rows), state.floats);
      Gather(table, rows, x_.data(), input_.size());
      Forward();
      for (int64_t i = 0; i < std::ssize(rows); ++i)
        outputs = std::copy_n(&last.y[i * last.stage.out.pitch], last.stage.out.channels, outputs);
    }
  }

 private:
  struct Step {
    Stage stage;
    std::unique_ptr<Layer> layer;
    FloatBuffer y;
    // Offsets in the state, or -1.
    int64_t weight;
    int64_t bias;
    int64_t running_mean;
    int64_t running_variance;
    const float* x = nullptr;
    int64_t input_size = 0;
    // Whether its input, and its output, depend on a parameter.
    bool input_learns = false;
    bool learns = false;
    Pass pass;
  };

  // Both take a value's number, as in `Stage`.
  const float* ValueAt(int value) const {
    return value == 0 ? x_.data() : steps_[value - 1].y.data();
  }
  bool Learns(int value) const { return value > 0 && steps_[value - 1].learns; }

  void Bind(Step& step, int64_t rows, float* state) {
    step.pass = {.rows = rows,
                 .weight = At(state, step.weight),
                 .bias = At(state, step.bias),
                 .running_mean = At(state, step.running_mean),
                 .running_variance = At(state, step.running_variance),
                 .scratch = scratch_.data()};
  }

  // `write` gives an example in PyTorch's order.
  template <typename Write>
  void Gather(int64_t rows, float* x, int64_t stride, Write write) {
    const int64_t pixels = input_.pixels();
    const bool same_order = pixels == 1 || input_.pitch == 1;
    for (int64_t i = 0; i < rows; ++i) {
      float* out = x + i * stride;
      write(i, same_order ? out : example_.data());
      for (int64_t channel = 0; !same_order && channel < input_.channels; ++channel) {
        for (int64_t pixel = 0; pixel < pixels; ++pixel)
          out[pixel * input_.pitch + channel] = example_[channel * pixels + pixel];
      }
    }
    if (relu_on_input_) Relu(x, rows * stride);
  }
  void Gather(const Table& table, absl::Span<const int32_t> rows, float* x, int64_t stride) {
    Gather(std::ssize(rows), x, stride,
           [&](int64_t i, float* out) { gatherer_.Gather(table, rows[i], out); });
  }

  void BeginWindow(absl::Span<const int32_t> rows) {
    Gather(job_.store.train(), rows, lookahead_->examples(), lookahead_->stride());
    lookahead_->Begin(steps_[0].pass, std::ssize(rows));
  }

  void Forward() {
    for (Step& step : steps_) {
      const Stage& stage = step.stage;
      const int64_t size = step.pass.rows * stage.out.size();
      if (step.layer != nullptr) {
        step.layer->Forward(step.pass, step.x, step.y.data());
      } else if (stage.addend >= 0) {
        AddValues(step.x, ValueAt(stage.addend), stage.relu, step.y.data(), size);
      } else {
        std::copy_n(step.x, size, step.y.data());
      }
      if (stage.relu && !stage.fuses_relu) Relu(step.y.data(), size);
    }
  }

  // Also leaves `scale` times the outputs' gradient in `dy`.
  double Loss(const Table& table, absl::Span<const int32_t> rows, float scale, float* dy) {
    const Step& last = steps_.back();
    const Geometry& out = last.stage.out;
    if (user_loss_ != nullptr)
      return user_loss_->Sum(last.y.data(), out.pitch, table, rows, scale, dy);
    double loss = 0;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      loss += LossOf(job_.experiment.model().loss(), &last.y[i * out.pitch], out.channels,
                     table.Targets(rows[i]).data(), scale, dy + i * out.pitch);
    }
    return loss;
  }

  // A value's readers add to its gradient from the last to the first.
  void Backward() {
    for (int64_t value = std::ssize(steps_); value > 0; --value) {
      Step& step = steps_[value - 1];
      if (!step.learns) continue;
      const Stage& stage = step.stage;
      const int64_t size = step.pass.rows * stage.out.size();
      float* dy = gradients_.Take(value);
      if (stage.relu) ReluBackward(step.y.data(), dy, size);
      if (Learns(stage.addend)) gradients_.AddCopy(stage.addend, dy, size);
      float* dx = nullptr;
      if (step.layer != nullptr) {
        if (step.input_learns) dx = gradients_.Borrow();
        step.layer->Backward(step.pass, step.x, step.y.data(), dy, dx);
      } else if (step.input_learns) {
        std::swap(dx, dy);
      }
      if (dy != nullptr) gradients_.Return(dy);
      if (dx != nullptr) gradients_.Add(stage.input, dx, step.pass.rows * step.input_size);
    }
  }

  const Job& job_;
  Lookahead* const lookahead_;
  const std::unique_ptr<RowFunction> user_loss_ = RowFunction::LossOf(job_);
  const Geometry input_;
  const bool relu_on_input_;
  const int64_t pass_rows_;
  std::vector<Step> steps_;
  std::vector<std::pair<int64_t, int64_t>> counters_;
  FloatBuffer x_;
  RowGatherer gatherer_;
  FloatBuffer example_;
  Gradients gradients_;
  FloatBuffer scratch_;
};

}  // namespace

absl::StatusOr<NetworkSource> NativeNetworks(const Job& job) {
  const bool bf16 = job.experiment.precision() == pb::Experiment::bf16;
  ASSIGN_OR_RETURN(const Plans plans, MakePlans(job.model, {VectorLanes(), bf16}));
  RETURN_IF_ERROR(CheckLoss(job));
  const int64_t weights = ParameterCount(job.model);
  const int64_t train_rows = PassRows(plans.train, job.model.train(), weights, job.LargestBatch());
  const int64_t eval_rows = PassRows(plans.eval, job.model.eval(), weights, kTestBatchRows);
  return NetworkSource{
      StateLayout(job.model, plans.train.arrangements), train_rows, eval_rows,
      [=, &job](Mode mode, const StateLayout& layout) {
        return mode == Mode::kTrain
                   ? std::make_unique<NativeNetwork>(job, plans.train, layout, train_rows,
                                                     MakeLookahead(job, plans.train, train_rows))
                   : std::make_unique<NativeNetwork>(job, plans.eval, layout, eval_rows);
      }};
}

}  // namespace fedflock
