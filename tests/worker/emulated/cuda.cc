// Gives a worker one emulated GPU, in place of worker/cuda/.
#include "worker/cuda/cuda.h"

#include "tests/worker/emulated_gpu.h"

namespace fedflock {

int CountGpus() { return 1; }

std::unique_ptr<Device> OpenGpu(int /*index*/) { return MakeEmulatedGpu(); }

// A worker asks for it only where its tensors are on a GPU.
std::unique_ptr<Collective> MakeNcclCollective(
    std::shared_ptr<PeerGroup> /*group*/,  // NOLINT(performance-*)
    const std::atomic<bool>& /*cancelled*/) {
  return nullptr;
}

std::string DescribeCuda() { return "cuda:0: emulated\n"; }

}  // namespace fedflock
