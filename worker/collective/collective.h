#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "common/status.h"
#include "worker/collective/peer_network.h"
#include "worker/device/device.h"

namespace fedflock {

// A contiguous tensor, and the rank that it goes to or comes from.
struct Parcel {
  int peer = 0;
  at::Tensor tensor;
};

// Moves tensors among the workers of a run. All ranks make the same calls in the same order. After
// an error the tensors are undefined, and the collective must be dropped.
class Collective {
 public:
  virtual ~Collective() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Replaces the contiguous int64 `values` with their sum over all ranks.
  virtual absl::Status AllReduce(const at::Tensor& values) = 0;

  // Sends and receives together. Each send must meet a receive of the same size at another rank, in
  // the same order.
  virtual absl::Status Exchange(absl::Span<const Parcel> sends,
                                absl::Span<const Parcel> receives) = 0;

  // The calls above may only queue their work on the device. Call this before any other wait for
  // the device, which would never end if a rank has died.
  virtual absl::Status Wait() = 0;
};

// Sums the int64 `values` on `device` over all ranks, waits, and returns them in host memory.
absl::StatusOr<at::Tensor> SumOnHost(Collective& collective, Device& device,
                                     const at::Tensor& values);
absl::StatusOr<std::vector<int64_t>> SumAll(Collective& collective, Device& device,
                                            std::vector<int64_t> values);
// The `values` of each rank in turn. All must give as many.
absl::StatusOr<std::vector<int64_t>> GatherAll(Collective& collective, Device& device,
                                               absl::Span<const int64_t> values);

// Returns once all ranks have called it. A send does not wait for its receiver, so a long series of
// them needs one now and then, or it piles up in the receiver's memory.
absl::Status Barrier(Collective& collective, Device& device);

// A collective over gRPC streams, for tensors on `device`, which must outlive it.
std::unique_ptr<Collective> MakePeerCollective(std::shared_ptr<PeerGroup> group, Device& device);

}  // namespace fedflock
