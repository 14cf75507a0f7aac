#pragma once

#include <memory>
#include <string>

#include "worker/device/device.h"

namespace fedflock {

// Opens "cpu" or "cuda:N" for the calling thread.
std::unique_ptr<Device> OpenDevice(const std::string& name);

// What `fedflock doctor` prints.
std::string DescribeMachine();

}  // namespace fedflock
