#pragma once

#include <memory>

#include "worker/device/device.h"

namespace fedflock {

// A CPU that also runs a GPU's kernels, which it compiles with the build's own compiler.
std::unique_ptr<Device> MakeEmulatedGpu();

}  // namespace fedflock
