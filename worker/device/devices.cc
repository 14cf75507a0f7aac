#include "worker/device/devices.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <dnnl.h>
#include <torch/version.h>

#include "absl/strings/str_cat.h"
#include "common/build_info.h"
#include "common/device_names.h"
#include "common/files.h"
#include "common/host.h"
#include "common/shape.h"
#include "worker/device/cpu.h"

namespace fedflock {

int CountGpus() { return at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0; }

void UseDevice(const std::string& device) {
  const at::Device parsed(device);
  if (parsed.is_cpu()) return;
  at::globalContext().lazyInitDevice(parsed.type());
  at::accelerator::setDeviceIndex(parsed.index());
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setAllowTF32CuBLAS(false);
  at::globalContext().setDeterministicCuDNN(true);
}

std::string DescribeMachine() {
  const dnnl_version_t& onednn = *dnnl_version();
  std::string text = absl::StrCat(
      "fedflock ", Version(), ", with LibTorch " TORCH_VERSION " and oneDNN ", onednn.major, ".",
      onednn.minor, ".", onednn.patch, "\ncpu: ", UsableCores(), " usable cores, ",
      BytesText(UsableMemoryBytes()), ", ", DescribeCpu(), "; native and torch engines\n");
  for (int gpu = 0; gpu < CountGpus(); ++gpu)
    absl::StrAppend(&text, "cuda:", gpu, ": torch engine\n");
  if (CountGpus() == 0) absl::StrAppend(&text, "cuda: not usable: ", NoGpuReason(), "\n");
  absl::StrAppend(&text, "cache: ", CacheFolder().string(), "\n");
  return text;
}

}  // namespace fedflock
