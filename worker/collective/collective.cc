#include "worker/collective/collective.h"

#include <algorithm>

namespace fedflock {

absl::StatusOr<at::Tensor> SumOnHost(Collective& collective, Device& device,
                                     const at::Tensor& values) {
  RETURN_IF_ERROR(collective.AllReduce(values));
  RETURN_IF_ERROR(collective.Wait());
  return device.Download(values).Wait();
}

absl::StatusOr<std::vector<int64_t>> SumAll(Collective& collective, Device& device,
                                            std::vector<int64_t> values) {
  if (collective.size() == 1) return values;
  ASSIGN_OR_RETURN(const at::Tensor sums, SumOnHost(collective, device, UploadAll(values, device)));
  std::copy_n(sums.const_data_ptr<int64_t>(), values.size(), values.begin());
  return values;
}

absl::StatusOr<std::vector<int64_t>> GatherAll(Collective& collective, Device& device,
                                               absl::Span<const int64_t> values) {
  // Each rank fills its own part, to which the others add zeros.
  std::vector<int64_t> all(values.size() * collective.size());
  std::ranges::copy(values, all.data() + values.size() * collective.rank());
  return SumAll(collective, device, std::move(all));
}

absl::Status Barrier(Collective& collective, Device& device) {
  return SumAll(collective, device, {0}).status();
}

}  // namespace fedflock
