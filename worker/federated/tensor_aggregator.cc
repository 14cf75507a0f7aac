#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <bit>

#include "worker/federated/aggregator.h"
#include "worker/kernels/arguments.h"

namespace fedflock {
namespace {

constexpr int kThreads = 256;
// Blocks for each multiprocessor: enough to keep the memory busy, and few enough that their atomic
// additions cost little.
constexpr int64_t kBlocksToFill = 8;

class TensorAggregator final : public Aggregator {
 public:
  TensorAggregator(const AggregatorOptions& options, ModelState start, Device& device)
      : options_(options),
        device_(device),
        layout_(options.layout),
        fields_(layout_, options.rank, options.ranks),
        model_(std::move(start)),
        sums_(model_.integers.new_zeros({fields_.size})) {
    std::vector<int32_t> owners(layout_.float_size() / kLineFloats);
    for (int32_t tensor = 0; tensor < tensors(); ++tensor) {
      const TensorPlace& place = layout_.places()[tensor];
      if (!place.is_integer())
        std::fill_n(&owners[place.offset / kLineFloats], place.extent / kLineFloats, tensor);
    }
    tensor_of_line_ = UploadAll(owners, device);
    const UpdateRule& rule = options.server_rule;
    const int64_t parameters = layout_.parameter_size();
    if (rule.moments() > 0) first_moment_ = model_.floats.new_zeros({parameters});
    if (rule.moments() > 1)
      second_moment_ = model_.floats.new_full({parameters}, rule.initial_second_moment);

    const std::vector<const Kernel*> compiled = device.kernels()->Compile(
        {{"FindDiverged", kThreads},
         {"AddClients", kThreads},
         {absl::StrCat("ServerStep<", static_cast<int>(rule.kind), ">"), kThreads}});
    std::tie(find_diverged_, add_clients_, step_) = std::tie(compiled[0], compiled[1], compiled[2]);
    auto* sums = sums_.data_ptr<int64_t>();
    arguments_ = {.tensor_of_line = tensor_of_line_.const_data_ptr<int32_t>(),
                  .tensors = tensors(),
                  .float_size = layout_.float_size(),
                  .parameter_size = parameters,
                  .model = model_.floats.data_ptr<float>(),
                  .sums_gradients = options.sums_gradients,
                  .sums = sums,
                  .weight = sums + fields_.weight,
                  .overflows = sums + fields_.overflows,
                  .rule = rule,
                  .first_moment = rule.moments() > 0 ? first_moment_.data_ptr<float>() : nullptr,
                  .second_moment = rule.moments() > 1 ? second_moment_.data_ptr<float>() : nullptr};
  }

  const ModelState& model() const override { return model_; }

  std::vector<at::Tensor> Moments() override {
    std::vector moments{first_moment_, second_moment_};
    moments.resize(options_.server_rule.moments());
    return moments;
  }

  void Begin(const SumPlan& plan) override {
    // One upload holds the plan, and zeros for the figures.
    std::vector<int64_t> words = plan.weights;
    for (const auto* reals : {&plan.scales, &plan.bounds})
      std::ranges::transform(*reals, std::back_inserter(words), std::bit_cast<int64_t, double>);
    const int64_t clients = std::ssize(plan.weights);
    const int64_t first_figure = std::ssize(words);
    words.resize(first_figure + CeilDiv(DivergedField() + clients, 2));
    round_ = UploadAll(words, device_);
    figures_ = round_.slice(0, first_figure).view(at::kInt);
    clients_ = clients;

    arguments_.weights = round_.const_data_ptr<int64_t>();
    arguments_.scales = reinterpret_cast<const double*>(arguments_.weights + clients);
    arguments_.bounds = arguments_.scales + tensors();
    auto* figures = figures_.data_ptr<int32_t>();
    arguments_.stepped = figures + kSteppedField;
    arguments_.checksum = reinterpret_cast<uint32_t*>(figures + kChecksumField);
    arguments_.overflowed = figures + kOverflowedField;
    arguments_.magnitudes = reinterpret_cast<uint32_t*>(figures + MagnitudesField());
    arguments_.diverged = figures + DivergedField();
    sums_.zero_();
    if (layout_.integer_size() > 0) OwnIntegers().fill_(INT64_MIN);
  }

  void Add(int /*thread*/, const Positions& positions, const ModelState& states) override {
    const at::Tensor floats = InLines(states.floats);
    const at::Tensor places = positions.device.contiguous();
    arguments_.clients = {floats.const_data_ptr<float>(), floats.stride(0)};
    arguments_.client_count = static_cast<int>(floats.size(0));
    arguments_.positions = places.const_data_ptr<int64_t>();
    const int64_t rows = std::min(floats.size(0), CeilDiv(BlocksToFill(), Blocks()));
    find_diverged_->Launch(Blocks(), rows, &arguments_);
    add_clients_->Launch(Blocks(), rows, &arguments_);
    if (layout_.integer_size() == 0) return;
    const at::Tensor rejected = figures_.slice(0, DivergedField()).index_select(0, places) != 0;
    OwnIntegers().clamp_min_(states.integers.masked_fill(rejected.unsqueeze(1), INT64_MIN).amax(0));
  }

  absl::StatusOr<at::Tensor> LocalSum() override { return sums_; }

  absl::Status Step(StepSize<float> size, Averaging averaging) override {
    arguments_.size = size;
    arguments_.denominator = averaging.denominator;
    arguments_.gain = static_cast<float>(averaging.gain);
    step_->Launch(std::min(Blocks(), BlocksToFill()), 1, &arguments_);
    if (layout_.integer_size() > 0) {
      const at::Tensor largest =
          sums_.slice(0, fields_.integers).view({options_.ranks, -1}).amax(0);
      model_.integers.copy_(at::where(figures_[kSteppedField] != 0, largest, model_.integers));
    }
    downloaded_ = device_.Download(figures_);
    return absl::OkStatus();
  }

  StepOutcome Outcome() override {
    const auto* figures = downloaded_.Wait().const_data_ptr<int32_t>();
    StepOutcome outcome{.stepped = figures[kSteppedField] != 0,
                        .checksum = static_cast<uint32_t>(figures[kChecksumField])};
    for (int64_t tensor = 0; tensor < tensors(); ++tensor) {
      if (figures[kOverflowedField + tensor] != 0) outcome.overflowed_tensors.push_back(tensor);
      outcome.magnitudes.push_back(std::bit_cast<float>(figures[MagnitudesField() + tensor]));
    }
    for (int64_t position = 0; position < clients_; ++position) {
      if (figures[DivergedField() + position] != 0) outcome.diverged.push_back(position);
    }
    return outcome;
  }

 private:
  // Of a round's figures. Two fields have a number for each tensor, and the last for each client.
  static constexpr int64_t kSteppedField = 0;
  static constexpr int64_t kChecksumField = 1;
  static constexpr int64_t kOverflowedField = 2;
  int64_t MagnitudesField() const { return kOverflowedField + tensors(); }
  int64_t DivergedField() const { return MagnitudesField() + tensors(); }

  int tensors() const { return static_cast<int>(layout_.places().size()); }
  int64_t Blocks() const { return CeilDiv(layout_.float_size(), 4 * kThreads); }
  int64_t BlocksToFill() const { return kBlocksToFill * device_.kernels()->multiprocessors(); }
  at::Tensor OwnIntegers() const {
    return sums_.narrow(0, fields_.own_integers, layout_.integer_size());
  }
  // The kernels load four floats at once.
  static at::Tensor InLines(const at::Tensor& rows) {
    const bool aligned =
        rows.stride(1) == 1 && rows.stride(0) % 4 == 0 && rows.storage_offset() % 4 == 0;
    return aligned ? rows : rows.clone(at::MemoryFormat::Contiguous);
  }

  const AggregatorOptions options_;
  Device& device_;
  const StateLayout& layout_;
  const SumLayout fields_;
  const ModelState model_;
  const at::Tensor sums_;
  at::Tensor tensor_of_line_;
  at::Tensor first_moment_;
  at::Tensor second_moment_;
  const Kernel* find_diverged_ = nullptr;
  const Kernel* add_clients_ = nullptr;
  const Kernel* step_ = nullptr;
  kernels::SumArguments arguments_;
  // This round's.
  at::Tensor round_;
  at::Tensor figures_;
  int64_t clients_ = 0;
  PendingCopy downloaded_;
};

}  // namespace

std::unique_ptr<Aggregator> MakeTensorAggregator(const AggregatorOptions& options, ModelState start,
                                                 Device& device) {
  return std::make_unique<TensorAggregator>(options, std::move(start), device);
}

}  // namespace fedflock
