#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "worker/device/device.h"
#include "worker/gossip/host_matrix.h"

namespace fedflock {

// A matrix of floats whose first rows are on a device, and the rest in host memory. Gossip reaches
// all rows equally often, so no row moves for good. The host queues work ahead of the device, so
// paged rows travel while the device works on those before them.
class PagedMatrix {
 public:
  PagedMatrix(int64_t device_rows, int64_t columns, Device& device);

  absl::Status Reserve(int64_t rows) { return paged_.Reserve(rows - resident_.size(0)); }

  // Copies, on the device. It waits only where one of the rows is still on its way to the host.
  at::Tensor Read(absl::Span<const int32_t> rows);
  // The rows must differ.
  void Write(absl::Span<const int32_t> rows, const at::Tensor& values);

 private:
  // Some rows, and their positions in the caller's list.
  struct Selection {
    std::vector<int64_t> rows;
    std::vector<int64_t> positions;
  };
  struct WriteBack {
    std::vector<int64_t> rows;
    PendingCopy values;
  };

  // The rows on the device, and the paged ones.
  std::pair<Selection, Selection> Split(absl::Span<const int32_t> rows) const;
  void FinishOldestWrite();

  Device& device_;
  at::Tensor resident_;
  HostMatrix paged_;
  std::deque<WriteBack> writes_;
};

}  // namespace fedflock
