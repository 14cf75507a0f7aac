#include "worker/collective/collective.h"

#include <algorithm>

namespace fedflock {

absl::StatusOr<at::Tensor> SumOnHost(Collective& collective, Device& device,
                                     const at::Tensor& values) {
  RETURN_IF_ERROR(collective.AllReduce(values));
  RETURN_IF_ERROR(collective.Wait());
  return device.Download(values).Wait();
}

absl::StatusOr<std::vector<int64_t>> GatherAll(Collective& collective, Device& device,
                                               absl::Span<const int64_t> values) {
  // Each rank fills its own part, to which the others add zeros.
  std::vector<int64_t> all(values.size() * collective.size());
  std::ranges::copy(values, all.data() + values.size() * collective.rank());
  if (collective.size() == 1) return all;
  ASSIGN_OR_RETURN(const at::Tensor sums, SumOnHost(collective, device, UploadAll(all, device)));
  std::copy_n(sums.const_data_ptr<int64_t>(), all.size(), all.begin());
  return all;
}

}  // namespace fedflock
