#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "worker/collective/collective.h"
#include "worker/device/device.h"

// All that the rest of the worker knows of CUDA and NCCL. A build without them links no_cuda.cc.
namespace fedflock {

// 0 without a driver too.
int CountGpus();

// The rest need a GPU.
std::unique_ptr<Device> OpenGpu(int index);

// For workers that each have a GPU of their own. They meet through `group` at the first call, and
// give up a wait once `cancelled` is set, which must outlive the result.
std::unique_ptr<Collective> MakeNcclCollective(std::shared_ptr<PeerGroup> group,
                                               const std::atomic<bool>& cancelled);

// Lines for `fedflock doctor`: versions, and for each GPU its peers and the speed of its copies.
std::string DescribeCuda();

}  // namespace fedflock
