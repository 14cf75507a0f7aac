#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"

namespace fedflock {

// One of the kernels of worker/kernels/, with its template arguments.
struct KernelCode {
  // Such as "ServerStep<0>".
  std::string type;
  // Of a block.
  int threads = 0;
  int shared_bytes = 0;
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // Queues a grid of `rows` rows of `blocks` blocks. `arguments` is the kernel's `Arguments`, and
  // is copied.
  virtual void Launch(int64_t blocks, int64_t rows, const void* arguments) const = 0;
};

// Like a `Device`, it reports failures by exception.
class KernelCompiler {
 public:
  // The most rows of a grid.
  static constexpr int64_t kMaxGridRows = 65535;

  virtual ~KernelCompiler() = default;

  virtual int multiprocessors() const = 0;
  // Whether the device multiplies bf16 and tf32, as the kernels of products need.
  virtual bool has_tensor_cores() const = 0;

  // One for each code. They last until the device begins its next run.
  virtual std::vector<const Kernel*> Compile(absl::Span<const KernelCode> codes) = 0;
};

}  // namespace fedflock
