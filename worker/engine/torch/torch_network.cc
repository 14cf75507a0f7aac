#include "worker/engine/torch/torch_network.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <vector>

#include "common/protocol.h"
#include "worker/engine/torch/graph_runner.h"
#include "worker/flat/kernels.h"
#include "worker/flat/state.h"

namespace fedflock {
namespace {

// x times its mask, made in x's own layout.
at::Tensor Dropout(const at::Tensor& x, double p, uint64_t key) {
  const bool channels_last = x.dim() == 4 && x.is_contiguous(at::MemoryFormat::ChannelsLast);
  const at::Tensor mask =
      at::empty(x.sizes(), at::kFloat,
                channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
  const int64_t size = x.numel() / x.size(0);
  const int64_t pixels = channels_last ? size / x.size(1) : 1;
  const FloatBuffer ones(size, 1.0F);
  for (int64_t row = 0; row < x.size(0); ++row) {
    FlatKernels::Get().Drop(ones.data(), DropoutRate(p),
                            {key, static_cast<uint32_t>(row * size), static_cast<uint32_t>(pixels)},
                            mask.data_ptr<float>() + row * size, size / pixels, pixels);
  }
  return x * mask;
}

class TorchNetwork final : public Network {
 public:
  TorchNetwork(const Job& job, Mode mode, const StateLayout& layout)
      : job_(job),
        layout_(layout),
        runner_(job.model, mode == Mode::kTrain ? job.model.train() : job.model.eval(),
                ProductPrecision::For(job.experiment.precision(), at::kCPU)) {}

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
    const auto [x, y] = Gather(job_.store.train(), batch.rows());
    const at::Tensor outputs =
        runner_.Run({x, tensors_, [&](const at::Tensor& value, double p, int node) {
                       return Dropout(value, p, batch.DropoutKey(node));
                     }});
    const at::Tensor loss = RowLosses(job_.experiment.model().loss(), outputs, y).mean();
    const std::vector<at::Tensor> gradients = torch::autograd::grad({loss}, parameters_);
    for (size_t i = 0; i < gradients.size(); ++i) targets_[i].add_(gradients[i], scale);
    return loss.item<double>() * static_cast<double>(batch.rows().size());
  }

  void Predict(const Table& table, absl::Span<const int32_t> rows, HostState state,
               float* outputs) override {
    Bind(state);
    const at::NoGradGuard no_gradients;
    for (int64_t first = 0; first < std::ssize(rows); first += kTestBatchRows) {
      const at::Tensor x = Gather(table, rows.subspan(first, kTestBatchRows)).first;
      const at::Tensor batch = runner_.Run({x, tensors_}).contiguous();
      outputs = std::copy_n(batch.const_data_ptr<float>(), batch.numel(), outputs);
    }
  }

 private:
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

  std::pair<at::Tensor, at::Tensor> Gather(const Table& table,
                                           absl::Span<const int32_t> rows) const {
    Shape shape{std::ssize(rows)};
    shape.insert(shape.end(), job_.model.input_shape().begin(), job_.model.input_shape().end());
    const at::Tensor x = at::empty(shape, at::kFloat);
    const at::Tensor y = at::empty({shape[0], table.targets}, at::kFloat);
    for (int64_t i = 0; i < shape[0]; ++i) {
      GatherRow(job_.store, table, rows[i], x.data_ptr<float>() + i * table.features);
      std::ranges::copy(table.Targets(rows[i]), y.data_ptr<float>() + i * table.targets);
    }
    return {x, y};
  }

  const Job& job_;
  const StateLayout& layout_;
  const GraphRunner runner_;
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
  for (const pb::StateTensor& tensor : model.state()) {
    if (tensor.shape_size() != 4) continue;
    const Shape sizes(tensor.shape().begin(), tensor.shape().end());
    arrangements[tensor.name()] = {
        sizes, {sizes[1] * sizes[2] * sizes[3], 1, sizes[1] * sizes[3], sizes[1]}};
  }
  return arrangements;
}

}  // namespace

NetworkSource TorchNetworks(const Job& job) {
  return {StateLayout(job.model, ChannelsLast(job.model)), job.LargestBatch(), kTestBatchRows,
          [&job](Mode mode, const StateLayout& layout) {
            return std::make_unique<TorchNetwork>(job, mode, layout);
          }};
}

}  // namespace fedflock
