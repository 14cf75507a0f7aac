#pragma once

#include <ATen/core/Tensor.h>

#include "common/data/store.h"

namespace fedflock {

// A table of the store, resident on a device. Bytes stay bytes until a batch is gathered.
class DeviceTable {
 public:
  DeviceTable(const Store& store, const Table& table, at::Device device);

  // For int64 `rows` of any shape, on the device: the examples as the model sees them, and their
  // targets, each with that shape in front.
  at::Tensor Examples(const at::Tensor& rows) const;
  at::Tensor Targets(const at::Tensor& rows) const;

 private:
  at::Tensor x_;
  at::Tensor y_;
  at::Tensor shift_;
  at::Tensor scale_;
  Shape example_shape_;
};

// A copy of `values` on `device`; on the CPU, the same memory, which must then not be written.
at::Tensor ToDevice(const void* values, const Shape& shape, at::ScalarType type, at::Device device);

}  // namespace fedflock
