#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDAException.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/shape.h"
#include "worker/cuda/cuda.h"

namespace fedflock {
namespace {

// The best of several tries, from the call until the bytes have arrived.
double GigabytesPerSecond(int64_t bytes, absl::FunctionRef<void()> copy) {
  constexpr int kTries = 20;
  absl::Duration best = absl::InfiniteDuration();
  for (int i = 0; i < kTries; ++i) {
    const absl::Time start = absl::Now();
    copy();
    best = std::min(best, absl::Now() - start);
  }
  return static_cast<double>(bytes) / 1e9 / absl::ToDoubleSeconds(best);
}

std::string DescribeCopies(Device& gpu, int64_t megabytes) {
  const int64_t bytes = megabytes * 1'000'000;
  const at::Tensor host = at::zeros({bytes}, at::dtype(at::kByte).pinned_memory(true));
  const at::Tensor device = host.to(gpu.torch());
  const auto plain = [&](const at::Tensor& from, const at::Tensor& to) {
    return GigabytesPerSecond(bytes, [&] {
      C10_CUDA_CHECK(cudaMemcpy(to.data_ptr(), from.data_ptr(), bytes, cudaMemcpyDefault));
    });
  };
  const double upload = GigabytesPerSecond(bytes, [&] {
    gpu.Upload(host);
    gpu.Now()->Wait();
  });
  const double download = GigabytesPerSecond(bytes, [&] { gpu.Download(device).Wait(); });
  return absl::StrFormat(
      "  %d MB: to device %.1f GB/s (pinned cudaMemcpy %.1f), to host %.1f GB/s (pinned cudaMemcpy "
      "%.1f)\n",
      megabytes, upload, plain(host, device), download, plain(device, host));
}

std::string DescribeGpu(int index) {
  const std::unique_ptr<Device> gpu = OpenGpu(index);
  // It has no kernels until then.
  gpu->BeginRun(pb::Experiment::fp32);
  std::vector<std::string> peers;
  for (int other = 0; other < CountGpus(); ++other) {
    int reachable = 0;
    if (other != index) C10_CUDA_CHECK(cudaDeviceCanAccessPeer(&reachable, index, other));
    if (reachable != 0) peers.push_back(absl::StrCat("cuda:", other));
  }
  std::string text =
      absl::StrCat("cuda:", index, ": ", gpu->Name(), ", ", BytesText(gpu->FreeBytes()), " free; ",
                   gpu->kernels()->has_tensor_cores() ? "native and torch engines" : "torch engine",
                   "; peer access to ", peers.empty() ? "none" : absl::StrJoin(peers, ", "), "\n");
  for (const int64_t megabytes : {1, 5, 10}) text += DescribeCopies(*gpu, megabytes);
  return text;
}

// CUDA packs its versions by thousands, cuDNN and NCCL by ten thousands.
std::string CudaVersion(int packed) { return absl::StrCat(packed / 1000, ".", packed % 1000 / 10); }
std::string LibraryVersion(int64_t packed) {
  return absl::StrCat(packed / 10'000, ".", packed / 100 % 100, ".", packed % 100);
}

}  // namespace

std::string DescribeCuda() {
  int driver = 0;
  int nccl = 0;
  cudaDriverGetVersion(&driver);
  ncclGetVersion(&nccl);
  std::string text =
      absl::StrCat("driver: ", driver == 0 ? "none" : "for CUDA " + CudaVersion(driver), "; CUDA ",
                   CudaVersion(CUDART_VERSION), ", cuDNN ",
                   LibraryVersion(at::detail::getCUDAHooks().versionCuDNN()), ", NCCL ",
                   LibraryVersion(nccl), "\n");
  for (int index = 0; index < CountGpus(); ++index) text += DescribeGpu(index);
  return text;
}

}  // namespace fedflock
