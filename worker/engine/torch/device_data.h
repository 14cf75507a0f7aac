#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "worker/device/device.h"
#include "worker/engine/images.h"

namespace fedflock {

// A table of the store on a device: all of it, or a window of rows that is refilled. Bytes stay
// bytes until a batch is gathered, and the tensors keep their addresses. Copies of a whole table
// share its memory.
class DeviceTable {
 public:
  // A `window` of 0 rows holds the whole table.
  DeviceTable(const Job& job, const Table& table, int64_t window, Device& device);

  // Whether `rows` more fit before the next `Flush`.
  bool HasRoom(int64_t rows) const {
    return window_ == 0 || std::ssize(admitted_) + rows <= window_;
  }
  // Writes where each of the table's `rows` will be after the next `Flush`.
  void Admit(absl::Span<const int32_t> rows, int64_t* places);
  // Queues the refill behind the work that reads the window now, so the host gathers these rows and
  // sends them while the device trains on the last.
  void Flush();

  // For int64 `rows` of any shape, on the device: the examples as the model sees them, and their
  // targets, each with that shape in front. In training, `rows` is [batches, rows] and `keys` has
  // the low and high half of each batch's key for its images.
  at::Tensor Examples(const at::Tensor& rows, const at::Tensor& keys = {}) const;
  at::Tensor Targets(const at::Tensor& rows) const;

  // For kernels that gather by themselves. An example is (x - shift) * scale, unless its image is
  // changed.
  bool changes_images() const { return images_.has_value(); }
  const at::Tensor& x() const { return x_; }
  const at::Tensor& y() const { return y_; }
  const at::Tensor& shift() const { return shift_; }
  const at::Tensor& scale() const { return scale_; }

 private:
  Device* device_;
  int64_t window_;
  at::Tensor host_x_;
  at::Tensor host_y_;
  at::Tensor x_;
  at::Tensor y_;
  at::Tensor shift_;
  at::Tensor scale_;
  Shape example_shape_;
  std::optional<ImageSteps> images_;
  std::vector<int32_t> admitted_;
};

}  // namespace fedflock
