#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/status.h"
#include "worker/device/device.h"

namespace fedflock {

// Rows of floats under integer keys. The first to be written stay on the device, the next in host
// memory, and the rest in a nameless file: clients are drawn about evenly, so moving rows between
// the three would gain nothing. A write takes a new place and counts only from `Commit`, so that a
// round can be repeated. Threads may read and write different keys at once.
class PagedRows {
 public:
  struct Capacity {
    int64_t device_rows = 0;
    int64_t host_rows = 0;
  };
  // Float tensors of [rows, some columns] on the device, which side by side make whole rows.
  using Parts = absl::Span<const at::Tensor>;

  PagedRows(int64_t width, Capacity capacity, Device& device);
  PagedRows(const PagedRows&) = delete;
  PagedRows& operator=(const PagedRows&) = delete;
  ~PagedRows();

  int64_t width() const { return width_; }
  bool Has(int64_t key) const;
  // In ascending order.
  std::vector<int64_t> Keys() const;

  // A key without a row leaves its part of `out` as it is.
  void Read(absl::Span<const int64_t> keys, Parts out);
  void Write(absl::Span<const int64_t> keys, Parts values);
  void Erase(int64_t key);

  // These forget one write since the last commit, and all of them.
  void Discard(int64_t key);
  void RollBack();
  // It fails if any read or write so far has.
  absl::Status Commit();

 private:
  using Slots = absl::flat_hash_map<int64_t, int64_t>;
  enum class Direction : uint8_t { kRead, kWrite };

  void Release(Slots& slots, int64_t key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // A slot of -1 is passed over.
  void Transfer(Direction direction, absl::Span<const int64_t> slots, Parts parts);
  void TransferOnHost(Direction direction, int64_t slot, int64_t row, Parts parts);
  absl::Status TransferInFile(Direction direction, int64_t position, absl::Span<float> values);
  absl::StatusOr<int> File();

  const int64_t width_;
  Device& device_;
  const at::Tensor on_device_;
  const at::Tensor on_host_;
  mutable absl::Mutex mutex_;
  Slots committed_ ABSL_GUARDED_BY(mutex_);
  Slots written_ ABSL_GUARDED_BY(mutex_);
  // A heap, with the lowest and so the fastest slot on top.
  std::vector<int64_t> free_ ABSL_GUARDED_BY(mutex_);
  int64_t slots_ ABSL_GUARDED_BY(mutex_) = 0;
  int file_ ABSL_GUARDED_BY(mutex_) = -1;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
