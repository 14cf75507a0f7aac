#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "worker/federated/aggregator.h"

namespace fedflock {
namespace {

// Results are converted this many values at a time, which bounds the temporary doubles.
constexpr int64_t kValuesAtOnce = int64_t{1} << 24;

class TensorAggregator final : public Aggregator {
 public:
  TensorAggregator(const AggregatorOptions& options, ModelState start, Device& device)
      : options_(options),
        device_(device),
        layout_(options.layout),
        fields_(layout_, options.rank, options.ranks),
        model_(std::move(start)),
        sums_(model_.integers.new_zeros({fields_.size})) {
    const at::Tensor owners = at::zeros({layout_.float_size()}, at::kLong);
    for (int64_t tensor = 0; tensor < tensors(); ++tensor) {
      const TensorPlace& place = layout_.places()[tensor];
      if (!place.is_integer()) owners.narrow(0, place.offset, place.extent).fill_(tensor);
    }
    tensor_of_value_ = device.Upload(owners);
    const UpdateRule& rule = options.server_rule;
    const int64_t parameters = layout_.parameter_size();
    if (rule.moments() > 0) first_moment_ = model_.floats.new_zeros({parameters});
    if (rule.moments() > 1)
      second_moment_ = model_.floats.new_full({parameters}, rule.initial_second_moment);
  }

  const ModelState& model() const override { return model_; }

  std::vector<at::Tensor> Moments() override {
    std::vector moments{first_moment_, second_moment_};
    moments.resize(options_.server_rule.moments());
    return moments;
  }

  void Begin(const SumPlan& plan) override {
    const auto upload = [&](const auto& values) {
      return device_.Upload(at::tensor(c10::ArrayRef(values)));
    };
    weights_ = upload(plan.weights);
    scales_ = upload(plan.scales).index_select(0, tensor_of_value_);
    bounds_ = upload(plan.bounds).index_select(0, tensor_of_value_);
    diverged_ = weights_.new_zeros({weights_.numel()}, at::kBool);
    too_large_ = bounds_.new_zeros(bounds_.sizes(), at::kBool);
    base_ = model_.floats.to(at::kDouble);
    base_.slice(0, options_.sums_gradients ? 0 : layout_.parameter_size()).zero_();
    sums_.zero_();
    OwnIntegers().fill_(INT64_MIN);
  }

  void Add(int /*thread*/, const Positions& positions, const ModelState& states) override {
    const int64_t at_once = std::max<int64_t>(1, kValuesAtOnce / layout_.float_size());
    for (int64_t first = 0; first < std::ssize(positions.host); first += at_once) {
      const auto part = [&](const at::Tensor& all) { return all.slice(0, first, first + at_once); };
      AddRows(part(positions.device), part(states.floats), part(states.integers));
    }
  }

  absl::StatusOr<at::Tensor> LocalSum() override {
    for (int64_t tensor = 0; tensor < tensors(); ++tensor) {
      const TensorPlace& place = layout_.places()[tensor];
      if (place.is_integer()) continue;
      sums_[fields_.overflows + tensor].copy_(
          too_large_.narrow(0, place.offset, place.extent).any());
    }
    return sums_;
  }

  absl::Status Step(StepSize<float> size, Averaging averaging) override {
    const at::Tensor overflows = sums_.narrow(0, fields_.overflows, tensors());
    const at::Tensor stepped = (sums_[fields_.weight] > 0) & (overflows.sum() == 0);
    StepIf(stepped, size, averaging);

    std::vector<at::Tensor> figures{
        stepped, model_.floats.view(at::kInt).sum() & int64_t{UINT32_MAX}, overflows, diverged_};
    for (const TensorPlace& place : layout_.places()) {
      figures.push_back(place.is_integer() ? sums_.new_zeros({}) : model_.View(place).abs().max());
    }
    for (at::Tensor& figure : figures) figure = figure.to(at::kDouble).flatten();
    figures_ = device_.Download(at::cat(figures));
    return absl::OkStatus();
  }

  StepOutcome Outcome() override {
    const auto* next = figures_.Wait().const_data_ptr<double>();
    StepOutcome outcome{.stepped = *next++ != 0, .checksum = static_cast<uint32_t>(*next++)};
    for (int64_t tensor = 0; tensor < tensors(); ++tensor) {
      if (*next++ != 0) outcome.overflowed_tensors.push_back(tensor);
    }
    for (int64_t position = 0; position < diverged_.numel(); ++position) {
      if (*next++ != 0) outcome.diverged.push_back(position);
    }
    outcome.magnitudes.assign(next, next + tensors());
    return outcome;
  }

 private:
  int64_t tensors() const { return std::ssize(layout_.places()); }
  at::Tensor OwnIntegers() const {
    return sums_.narrow(0, fields_.own_integers, layout_.integer_size());
  }

  void AddRows(const at::Tensor& positions, const at::Tensor& floats, const at::Tensor& integers) {
    const at::Tensor finite = floats.isfinite().all(1);
    diverged_.index_copy_(0, positions, ~finite);
    const at::Tensor rejected = (~finite).unsqueeze(1);
    const at::Tensor weights = weights_.index_select(0, positions) * finite;
    const at::Tensor changes = floats.sub(base_).masked_fill_(rejected, 0);
    // What an overflow adds to the sums is never used: the round is redone.
    too_large_.logical_or_(changes.abs().amax(0) >= bounds_);
    sums_.narrow(0, 0, layout_.float_size())
        .add_(changes.mul_(scales_).mul_(weights.unsqueeze(1)).round_().to(at::kLong).sum(0));
    sums_[fields_.weight].add_(weights.sum());
    if (layout_.integer_size() == 0) return;
    OwnIntegers().clamp_min_(integers.masked_fill(rejected, INT64_MIN).amax(0));
  }

  void StepIf(const at::Tensor& wanted, StepSize<float> size, Averaging averaging) {
    const int64_t parameters = layout_.parameter_size();
    const at::Tensor divisors = averaging.denominator == 0 ? scales_ * sums_[fields_.weight]
                                                           : scales_ * averaging.denominator;
    const at::Tensor means =
        (sums_.narrow(0, 0, layout_.float_size()) * divisors.reciprocal()).to(at::kFloat);
    const at::Tensor gradient = means.narrow(0, 0, parameters) * averaging.gain;
    StepTensors(options_.server_rule,
                {means.new_full({}, size.rate), means.new_full({}, size.root_scale)},
                options_.sums_gradients ? gradient : -gradient,
                model_.floats.narrow(0, 0, parameters), first_moment_, second_moment_, ~wanted);
    const auto keep = [&](const at::Tensor& target, const at::Tensor& value) {
      target.copy_(at::where(wanted, value, target));
    };
    keep(model_.floats.slice(0, parameters), means.slice(0, parameters));
    if (layout_.integer_size() == 0) return;
    keep(model_.integers, sums_.slice(0, fields_.integers).view({options_.ranks, -1}).amax(0));
  }

  const AggregatorOptions options_;
  Device& device_;
  const StateLayout& layout_;
  const SumLayout fields_;
  const ModelState model_;
  const at::Tensor sums_;
  at::Tensor tensor_of_value_;
  at::Tensor first_moment_;
  at::Tensor second_moment_;
  // This round's, for each client or for each value.
  at::Tensor weights_;
  at::Tensor diverged_;
  at::Tensor scales_;
  at::Tensor bounds_;
  at::Tensor base_;
  at::Tensor too_large_;
  PendingCopy figures_;
};

}  // namespace

std::unique_ptr<Aggregator> MakeTensorAggregator(const AggregatorOptions& options, ModelState start,
                                                 Device& device) {
  return std::make_unique<TensorAggregator>(options, std::move(start), device);
}

}  // namespace fedflock
