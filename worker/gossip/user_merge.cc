#include "worker/gossip/user_merge.h"

#include <ATen/ops/where.h>

#include <cmath>

#include "common/user_method.h"
#include "worker/flat/kernels.h"

namespace fedflock {

std::optional<UserMerge> UserMerge::Of(const RowContext& context) {
  const pb::Function* function = FindFunction(context.job.model.method(), "merge");
  if (function == nullptr) return std::nullopt;
  return std::optional<UserMerge>(std::in_place, *function, context);
}

UserMerge::UserMerge(const pb::Function& function, const RowContext& context)
    : device_(context.device),
      size_(context.format.layout().parameter_size()),
      function_(function, std::make_shared<VectorOrder>(context.format.layout(), device_),
                device_.torch()) {}

at::Tensor UserMerge::Parameters(absl::Span<const RowMix> mixes, const at::Tensor& own,
                                 const at::Tensor& received) const {
  const at::Tensor kept = own.narrow(1, 0, size_);
  const at::Tensor merged = function_.CallForEach(std::ssize(mixes), [&](const std::string& name) {
    if (name == "own" || name == "received")
      return name == "own" ? kept : received.narrow(1, 0, size_);
    std::vector<float> ages;
    for (const RowMix& mix : mixes) ages.push_back(mix.rule.ages()[name == "own_age" ? 0 : 1]);
    return UploadAll(ages, device_);
  })[0];
  if (mixes.size() > 1 || !merged.is_cpu())
    return at::where(merged.isfinite().all(1, /*keepdim=*/true), merged, kept);
  // The caller writes over its own model, of which a result may be a view.
  const bool finite = std::isfinite(
      FlatKernels::Get().LargestChange(merged.const_data_ptr<float>(), nullptr, size_));
  return (finite ? merged : kept).clone();
}

}  // namespace fedflock
