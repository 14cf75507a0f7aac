#include <ATen/TensorOperators.h>
#include <ATen/ops/clamp_max.h>
#include <ATen/ops/floor.h>

#include <cfloat>
#include <numeric>

#include "worker/federated/methods/methods.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

class Quantization final : public Method {
 public:
  explicit Quantization(const MethodContext& context) : Method(context) {
    const pb::Compression::Quantize& options = context.federated().compression().quantize();
    top_ = static_cast<float>((1 << options.bits()) - 1);
    for (int i = 0; i < context.job.model.state_size(); ++i) {
      const pb::StateTensor& tensor = context.job.model.state(i);
      if (tensor.role() == pb::StateTensor::PARAMETER && !tensor.is_private() &&
          ElementCount(tensor.shape()) >= options.min_values())
        places_.push_back(context.layout().places()[i]);
    }
  }

  void Change(const Round& round, const Updates& updates) override {
    std::vector<uint64_t> keys;
    for (const int64_t client : round.ClientsAt(updates.positions.host))
      keys.push_back(RandomStream(context().job.experiment.seed(), Purpose::kRounding,
                                  {round.plan.round(), client})
                         .Bits());
    context().space.on_host() ? RoundOne(keys[0], updates.values.data_ptr<float>())
                              : RoundStack(keys, updates.values);
  }

 private:
  void RoundOne(uint64_t key, float* values) const {
    const auto* numbers = context().space.numbers().const_data_ptr<int32_t>();
    for (const TensorPlace& place : places_)
      FlatKernels::Get().Quantize(numbers + place.offset, key, top_, values + place.offset,
                                  place.extent);
  }

  void RoundStack(absl::Span<const uint64_t> keys, const at::Tensor& updates) const {
    const at::Tensor uniforms = context().space.Uniforms(keys);
    for (const TensorPlace& place : places_) {
      const at::Tensor values = ViewIn(updates, place);
      Shape within(values.dim() - 1);
      std::iota(within.begin(), within.end(), 1);
      // A scalar needs no rounding, and an empty list would stand for all dimensions.
      if (within.empty()) continue;
      const at::Tensor low = values.amin(within, /*keepdim=*/true);
      const at::Tensor step = (values.amax(within, /*keepdim=*/true) - low) / top_;
      values.copy_(RoundedAtRandom(values, low, step, step.clamp_min(FLT_MIN).reciprocal(), top_,
                                   ViewIn(uniforms, place)));
    }
  }

  std::vector<TensorPlace> places_;
  float top_ = 0;
};

}  // namespace

std::unique_ptr<Method> MakeQuantization(const MethodContext& context) {
  return std::make_unique<Quantization>(context);
}

}  // namespace fedflock
