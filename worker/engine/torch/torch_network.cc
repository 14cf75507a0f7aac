#include "worker/engine/torch/torch_network.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <set>
#include <vector>

#include "common/model/graph.h"
#include "worker/engine/torch/objective.h"
#include "worker/flat/kernels.h"
#include "worker/flat/state.h"

namespace fedflock {
namespace {

// x times its mask, made in x's own layout.
at::Tensor Dropout(const at::Tensor& x, double p, uint64_t key, int64_t first) {
  const bool channels_last = x.dim() == 4 && x.is_contiguous(at::MemoryFormat::ChannelsLast);
  const at::Tensor mask =
      at::empty(x.sizes(), at::kFloat,
                channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
  const int64_t size = x.numel() / x.size(0);
  const int64_t pixels = channels_last ? size / x.size(1) : 1;
  const FloatBuffer ones(size, 1.0F);
  for (int64_t row = 0; row < x.size(0); ++row) {
    FlatKernels::Get().Drop(
        ones.data(), DropoutRate(p),
        {key, static_cast<uint32_t>(first + row * size), static_cast<uint32_t>(pixels)},
        mask.data_ptr<float>() + row * size, size / pixels, pixels);
  }
  return x * mask;
}

class TorchNetwork final : public Network {
 public:
  TorchNetwork(const Job& job, Mode mode, const StateLayout& layout, FrozenTensors frozen)
      : job_(job),
        layout_(layout),
        runner_(job, mode == Mode::kTrain ? job.model.train() : job.model.eval(), std::move(frozen),
                at::kCPU),
        gatherer_(job) {}

  bool CanStepInPlace(int64_t /*rows*/) const override { return true; }

  double AddGradient(const ClientBatches& batch, HostState state, float scale,
                     float* target) override {
    Bind(state);
    if (target != bound_target_) {
      bound_target_ = target;
      const at::Tensor flat = at::from_blob(target, {layout_.parameter_size()}, at::kFloat);
      targets_.clear();
      for (const TensorPlace& place : layout_.places()) {
        if (place.role == pb::StateTensor::PARAMETER) targets_.push_back(ViewIn(flat, place));
      }
    }
    const auto [x, y] = Gather(job_.store.train(), batch.rows(), &batch);
    const GraphOutputs outputs = runner_.Run(
        {x, y, tensors_, [&](const at::Tensor& value, double p, int node, int64_t first) {
           return Dropout(value, p, batch.DropoutKey(node), first);
         }});
    const at::Tensor loss = BatchLosses(job_.experiment.model(), user_loss_.get(), outputs, y, 1);
    const std::vector<at::Tensor> gradients = Gradients(loss, parameters_);
    for (size_t i = 0; i < gradients.size(); ++i) targets_[i].add_(gradients[i], scale);
    return loss.item<double>() * static_cast<double>(batch.rows().size());
  }

  void Predict(const Table& table, absl::Span<const int32_t> rows, HostState state,
               float* outputs) override {
    ForEachPass(table, rows, state, [&](const GraphOutputs& pass, const at::Tensor& /*targets*/) {
      const at::Tensor values = pass.prediction.contiguous();
      outputs = std::copy_n(values.const_data_ptr<float>(), values.numel(), outputs);
    });
  }

  Score ScoreBatch(const Job& job, const Job::Batch& batch, HostState state) override {
    Score score;
    ForEachPass(batch.table, batch.rows, state,
                [&](const GraphOutputs& pass, const at::Tensor& targets) {
                  const at::Tensor sums = RowScores(job.experiment.model(), pass, targets).sum(0);
                  score.loss += sums[0].item<double>();
                  score.correct += sums[1].item<double>();
                });
    return score;
  }

 private:
  template <typename Use>
  void ForEachPass(const Table& table, absl::Span<const int32_t> rows, HostState state, Use use) {
    Bind(state);
    const at::NoGradGuard no_gradients;
    for (int64_t first = 0; first < std::ssize(rows); first += test_pass_rows_) {
      const auto [x, y] = Gather(table, rows.subspan(first, test_pass_rows_), nullptr);
      use(runner_.Run({x, y, tensors_}), y);
    }
  }

  void Bind(HostState state) {
    if (state.floats == bound_state_) return;
    bound_state_ = state.floats;
    const ModelState flat{at::from_blob(state.floats, {layout_.float_size()}, at::kFloat),
                          at::from_blob(state.integers, {layout_.integer_size()}, at::kLong)};
    tensors_.clear();
    parameters_.clear();
    for (const TensorPlace& place : layout_.places()) {
      // Each gets a version counter of its own, or autograd would take a buffer's update for a
      // change to the weights.
      const at::Tensor& tensor = tensors_.emplace_back(flat.View(place).variable_data());
      if (place.role == pb::StateTensor::PARAMETER) parameters_.push_back(tensor.requires_grad_());
    }
  }

  std::pair<at::Tensor, at::Tensor> Gather(const Table& table, absl::Span<const int32_t> rows,
                                           const ClientBatches* training) {
    Shape shape{std::ssize(rows)};
    shape.insert(shape.end(), job_.model.input_shape().begin(), job_.model.input_shape().end());
    const at::Tensor x = at::empty(shape, at::kFloat);
    const at::Tensor y = at::empty({shape[0], table.targets}, at::kFloat);
    for (int64_t i = 0; i < shape[0]; ++i) {
      float* example = x.data_ptr<float>() + i * x.stride(0);
      training == nullptr ? gatherer_.Gather(table, rows[i], example)
                          : gatherer_.Gather(*training, i, example);
      std::ranges::copy(table.Targets(rows[i]), y.data_ptr<float>() + i * table.targets);
    }
    return {x, y};
  }

  const Job& job_;
  const StateLayout& layout_;
  const GraphRunner runner_;
  const std::unique_ptr<RowFunction> user_loss_ = RowFunction::LossOf(job_);
  RowGatherer gatherer_;
  const int64_t test_pass_rows_ = job_.TestPassRows();
  // Views of the memory that the last call used.
  const float* bound_state_ = nullptr;
  const float* bound_target_ = nullptr;
  std::vector<at::Tensor> tensors_;
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> targets_;
};

// Kernels stored channels-last make the images so too, for which oneDNN needs no reordering.
Arrangements ChannelsLast(const pb::ModelGraph& model) {
  Arrangements arrangements;
  std::set<std::string> kernels;
  for (const pb::Node& node : model.train().nodes()) {
    if (node.op() == "aten::conv2d") kernels.insert(ArgumentOf(node, "weight").tensor());
  }
  for (const pb::StateTensor& tensor : model.state()) {
    if (!kernels.contains(tensor.name()) || tensor.shape_size() != 4) continue;
    const Shape sizes(tensor.shape().begin(), tensor.shape().end());
    arrangements[tensor.name()] = {
        sizes, {sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]}};
  }
  return arrangements;
}

}  // namespace

NetworkSource TorchNetworks(const Job& job) {
  Device host;
  return {StateLayout(job.model, ChannelsLast(job.model)), job.LargestBatch(), job.TestPassRows(),
          [&job, frozen = LoadFrozen(job, host)](Mode mode, const StateLayout& layout) {
            return std::make_unique<TorchNetwork>(job, mode, layout, frozen);
          }};
}

}  // namespace fedflock
