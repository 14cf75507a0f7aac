#include "absl/log/absl_check.h"
#include "worker/cuda/cuda.h"

namespace fedflock {

int CountGpus() { return 0; }

std::unique_ptr<Device> OpenGpu(int index) {
  ABSL_CHECK_LT(index, CountGpus());
  return nullptr;
}

std::unique_ptr<Collective> MakeNcclCollective(
    std::shared_ptr<PeerGroup> /*group*/,  // NOLINT(performance-*)
    const std::atomic<bool>& /*cancelled*/) {
  ABSL_CHECK_GT(CountGpus(), 0);
  return nullptr;
}

std::string DescribeCuda() { return ""; }

}  // namespace fedflock
