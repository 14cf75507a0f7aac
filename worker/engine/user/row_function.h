#pragma once

#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "worker/engine/job.h"

namespace at {
class Tensor;
}  // namespace at
namespace c10 {
struct Device;
}  // namespace c10

namespace fedflock {

// A user's loss or metric: a value for each example, from a model's outputs and the targets.
// Threads may call it at once, and it reports failures by exception. Its header leaves LibTorch out
// of the native engine.
class RowFunction {
 public:
  // The job's `loss`, or null if it has none. It is for the CPU unless a `device` is given.
  static std::unique_ptr<RowFunction> LossOf(const Job& job, const c10::Device* device = nullptr);
  static std::unique_ptr<RowFunction> Make(const Job& job, const pb::Function& function,
                                           const c10::Device* device = nullptr);
  virtual ~RowFunction() = default;

  // `targets` are [rows, targets], as the store has them.
  virtual at::Tensor Values(const at::Tensor& outputs, const at::Tensor& targets) const = 0;

  // For outputs in host memory, a row each `pitch` floats: returns the sum of the values. Any
  // `gradient`, in the same form, gets `scale` times that sum's gradient, and zeros between the
  // rows.
  virtual double Sum(const float* outputs, int64_t pitch, const Table& table,
                     absl::Span<const int32_t> rows, float scale, float* gradient) const = 0;
};

}  // namespace fedflock
