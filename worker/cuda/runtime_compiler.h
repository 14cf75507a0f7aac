#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include "worker/device/kernel.h"

namespace fedflock {

// Compiles with NVRTC on all cores, and keeps the results in the cache.
std::unique_ptr<KernelCompiler> MakeRuntimeCompiler(const cudaDeviceProp& gpu);

struct KernelFile {
  const char* path;
  const char* text;
};

// All that kernels include. The build generates this function.
absl::Span<const KernelFile> KernelFiles();

}  // namespace fedflock
