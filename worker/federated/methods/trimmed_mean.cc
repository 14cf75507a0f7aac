#include "worker/federated/methods/methods.h"
#include "worker/federated/methods/robust_rule.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

// The median is the mean of the one or two values that trimming can leave.
class TrimmedMean final : public RobustRule {
 public:
  using RobustRule::RobustRule;

 private:
  absl::Status Combine(const Round& /*round*/) override {
    const pb::Aggregator& options = context().federated().aggregator();
    const int64_t count = std::ssize(weights());
    const int64_t most = (count - 1) / 2;
    const int64_t trim =
        options.has_median()
            ? most
            : std::min(most, ShareRoundedDown(options.trimmed_mean().fraction(), count));
    return Reduce([&](const at::Tensor& block) {
      if (!context().space.on_host())
        return std::get<0>(block.sort(0))
            .slice(0, trim, count - trim)
            .mean(0, /*keepdim=*/false, at::kDouble);
      at::Tensor means = block.new_empty({block.size(1)});
      FlatKernels::Get().TrimmedMeans(block.const_data_ptr<float>(), count, trim,
                                      means.data_ptr<float>(), block.size(1));
      return means;
    });
  }
};

}  // namespace

std::unique_ptr<Method> MakeTrimmedMean(const MethodContext& context) {
  return std::make_unique<TrimmedMean>(context);
}

}  // namespace fedflock
