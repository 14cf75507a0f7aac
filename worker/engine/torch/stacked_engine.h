#pragma once

#include <memory>

#include "worker/engine/engine.h"

namespace fedflock {

// An engine that trains `slots` clients as one batched computation, on any LibTorch device.
std::unique_ptr<Engine> MakeStackedEngine(const Job& job, int64_t slots, at::Device device);

}  // namespace fedflock
