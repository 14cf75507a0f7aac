#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/engine/engine.h"

namespace fedflock {

// Sums and random draws over updates: float tensors of [clients, parameter_size] on the device,
// whose padding and private parameters are zero. Random values go by an element's number among the
// shared parameters in PyTorch's order, so every engine draws the same. Threads may use it at once.
class UpdateSpace {
 public:
  // The arguments must outlive it.
  UpdateSpace(const Job& job, const StateLayout& layout, Device& device, bool on_host);

  // Whether updates come from threads, one at a time, and `FlatKernels` can take them.
  bool on_host() const { return on_host_; }
  // For a job with privacy, compression or a user's method: each element's number, or -1. They are
  // int32 on the host, and otherwise int64.
  const at::Tensor& numbers() const { return numbers_; }

  // These three are of the shape [clients, 1].
  at::Tensor Column(absl::Span<const int64_t> positions,
                    absl::FunctionRef<double(int64_t position)> value) const;
  // Doubles.
  at::Tensor Norms(const at::Tensor& updates) const;
  // The largest magnitudes, for rows of any width.
  at::Tensor Largest(const at::Tensor& rows) const;

  // A row of values in (0, 1) for each key.
  at::Tensor Uniforms(absl::Span<const uint64_t> keys) const;
  // Adds normal noise to each row, from the next two draws of its stream.
  void AddNoise(const at::Tensor& updates, absl::Span<RandomStream> streams,
                double deviation) const;

  // A user's argument `noise` or `uniform`, with a row for each client.
  at::Tensor UserDraws(std::string_view name, int64_t seed, int64_t round,
                       absl::Span<const int64_t> clients) const;

 private:
  Device& device_;
  const bool on_host_;
  at::Tensor numbers_;
  // 1 for an element that has a number, and otherwise 0.
  at::Tensor mask_;
};

// A bit for each client of a round, which stays on the device until all are set.
class ClientFlags {
 public:
  explicit ClientFlags(Device& device) : device_(device) {}

  void Reset(int64_t clients);
  // `flags` are of the shape [positions, 1]. Threads may set different clients at once.
  void Set(const Positions& positions, const at::Tensor& flags) const {
    flags_.index_copy_(0, positions.device, flags);
  }
  // It waits for the device.
  std::vector<bool> Read() const;

 private:
  Device& device_;
  at::Tensor flags_;
};

}  // namespace fedflock
