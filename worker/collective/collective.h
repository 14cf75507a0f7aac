#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "common/status.h"
#include "worker/collective/peer_network.h"

namespace fedflock {

// Moves tensors among the workers of a run. All ranks make the same calls in the same order. After
// an error the tensors are undefined, and the collective must be dropped.
class Collective {
 public:
  virtual ~Collective() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Replaces the contiguous int64 `values` with their sum over all ranks.
  virtual absl::Status AllReduce(const at::Tensor& values) = 0;
};

// A collective over gRPC streams, for tensors on any device.
std::unique_ptr<Collective> MakePeerCollective(std::shared_ptr<PeerGroup> group);

}  // namespace fedflock
