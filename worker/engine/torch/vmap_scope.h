#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>

#include "common/shape.h"

namespace fedflock {

// While it lives, operators map over the first dimension of the tensors that it wraps.
class VmapScope {
 public:
  explicit VmapScope(int64_t size)
      : level_(at::functorch::initAndPushDynamicLayer(at::functorch::TransformType::Vmap, size,
                                                      at::functorch::RandomnessType::Error)) {}
  VmapScope(const VmapScope&) = delete;
  VmapScope& operator=(const VmapScope&) = delete;
  ~VmapScope() { at::functorch::popDynamicLayerAndDeleteMetadata(); }

  at::Tensor Wrap(const at::Tensor& stacked) const {
    return stacked.defined() ? at::functorch::addBatchDim(stacked, 0, level_) : stacked;
  }
  at::Tensor Spread(const at::Tensor& tensor, int64_t size) const {
    if (at::functorch::maybeGetBatchedImpl(tensor) != nullptr) return tensor;
    Shape shape = tensor.sizes().vec();
    shape.insert(shape.begin(), size);
    return Wrap(tensor.expand(shape).clone(at::MemoryFormat::Contiguous));
  }
  static at::Tensor Unwrap(const at::Tensor& mapped) {
    if (!mapped.defined()) return mapped;
    const auto* batched = at::functorch::maybeGetBatchedImpl(mapped);
    TORCH_CHECK(batched != nullptr, "the model's output does not depend on its input or state");
    return batched->value().movedim(batched->bdim(), 0);
  }

 private:
  int64_t level_;
};

}  // namespace fedflock
