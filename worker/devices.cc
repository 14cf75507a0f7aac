#include "worker/devices.h"

#include <dnnl.h>
#include <torch/version.h>

#include "absl/strings/str_cat.h"
#include "common/build_info.h"
#include "common/device_names.h"
#include "common/files.h"
#include "common/host.h"
#include "common/shape.h"
#include "worker/cuda/cuda.h"
#include "worker/device/cpu.h"

namespace fedflock {

std::unique_ptr<Device> OpenDevice(const std::string& name) {
  const at::Device device(name);
  return device.is_cpu() ? std::make_unique<Device>() : OpenGpu(device.index());
}

std::string DescribeMachine() {
  const dnnl_version_t& onednn = *dnnl_version();
  std::string text = absl::StrCat(
      "fedflock ", Version(), ", with LibTorch " TORCH_VERSION " and oneDNN ", onednn.major, ".",
      onednn.minor, ".", onednn.patch, "\ncpu: ", UsableCores(), " usable cores, ",
      BytesText(UsableMemoryBytes()), ", ", DescribeCpu(), "; native and torch engines\n");
  text += DescribeCuda();
  if (CountGpus() == 0) absl::StrAppend(&text, "cuda: not usable: ", NoGpuReason(), "\n");
  absl::StrAppend(&text, "cache: ", CacheFolder().string(), "\n");
  return text;
}

}  // namespace fedflock
