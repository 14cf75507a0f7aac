#pragma once

#include "common/status.h"
#include "worker/engine/network.h"

namespace fedflock {

// Networks that run a plan of hand-written forward and backward passes, with no allocation and no
// autograd in a step. For a graph that they cannot run, the error's message names the layer.
absl::StatusOr<NetworkSource> NativeNetworks(const Job& job);

}  // namespace fedflock
