#include "worker/gossip/host_matrix.h"

#include <sys/mman.h>

#include "common/host.h"
#include "common/shape.h"
#include "worker/device/device.h"

namespace fedflock {
namespace {

// Rows are reached at random, so huge pages spare most misses in the TLB.
constexpr int64_t kHugePageBytes = int64_t{2} << 20;

}  // namespace

HostMatrix::~HostMatrix() {
  if (values_ != nullptr) munmap(values_, bytes_);
}

absl::Status HostMatrix::Reserve(int64_t rows) {
  if (rows <= rows_) return absl::OkStatus();
  const int64_t row_bytes = columns_ * int64_t{sizeof(float)};
  const int64_t bytes = RoundUp(std::max(rows, rows_ + rows_ / 16) * row_bytes, kHugePageBytes);
  const int64_t free = FreeMemoryBytes();
  void* values = MAP_FAILED;
  if (bytes - static_cast<int64_t>(bytes_) <= free) {
    values = values_ == nullptr
                 ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                 : mremap(values_, bytes_, bytes, MREMAP_MAYMOVE);
  }
  if (values == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "out of memory: ", rows, " models of nodes and of messages on their way need ",
        BytesText(bytes), " of the host's memory, and only ", BytesText(free), " more is free"));
  }
  madvise(values, bytes, MADV_HUGEPAGE);
  values_ = static_cast<float*>(values);
  bytes_ = bytes;
  rows_ = bytes / row_bytes;
  tensor_ = HostView(values_, {rows_, columns_}, at::kFloat);
  return absl::OkStatus();
}

}  // namespace fedflock
