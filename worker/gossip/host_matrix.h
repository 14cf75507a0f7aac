#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "common/status.h"

namespace fedflock {

// A matrix of floats in host memory that gains rows without being copied.
class HostMatrix {
 public:
  explicit HostMatrix(int64_t columns) : columns_(columns) {}
  HostMatrix(const HostMatrix&) = delete;
  HostMatrix& operator=(const HostMatrix&) = delete;
  ~HostMatrix();

  // Makes room for `rows` in all, or fails if the machine has none. Pointers and tensors from
  // before are then no longer good.
  absl::Status Reserve(int64_t rows);

  float* Row(int64_t row) const { return values_ + row * columns_; }
  const at::Tensor& tensor() const { return tensor_; }

 private:
  const int64_t columns_;
  float* values_ = nullptr;
  int64_t rows_ = 0;
  size_t bytes_ = 0;
  at::Tensor tensor_;
};

}  // namespace fedflock
