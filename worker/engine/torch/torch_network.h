#pragma once

#include "worker/engine/network.h"

namespace fedflock {

// Networks that run any graph with LibTorch's autograd, one client at a time on the CPU.
NetworkSource TorchNetworks(const Job& job);

}  // namespace fedflock
