#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/engine/torch/graph_runner.h"
#include "worker/flat/layout.h"

namespace fedflock {

// Users see the parameters as one vector in PyTorch's order. An engine keeps them in an order of
// its own, with padding. Both directions work on the last dimension of a tensor on the device.
class VectorOrder {
 public:
  VectorOrder(const StateLayout& layout, Device& device);

  int64_t size() const { return offsets_.numel(); }
  at::Tensor ToUser(const at::Tensor& vectors) const { return Gather(vectors, offsets_); }
  at::Tensor ToEngine(const at::Tensor& vectors) const {
    return ClearPadding(Gather(vectors, numbers_));
  }
  // In place.
  at::Tensor ClearPadding(const at::Tensor& vectors) const {
    return vectors.index_fill_(-1, padding_, 0);
  }

 private:
  static at::Tensor Gather(const at::Tensor& vectors, const at::Tensor& places);

  // Both int32: where each of the user's elements lies, and the reverse, with 0 for padding.
  at::Tensor offsets_;
  at::Tensor numbers_;
  at::Tensor padding_;
};

// A function of a user's method, called with vectors in the engine's order. Threads may call it at
// once, and it reports failures by exception.
class UserFunction {
 public:
  // Gives an input by its name. A tensor with one more dimension than the function takes has a row
  // for each client.
  using Inputs = absl::FunctionRef<at::Tensor(const std::string& name)>;

  // `function` must outlive it.
  UserFunction(const pb::Function& function, std::shared_ptr<const VectorOrder> order,
               at::Device device);

  const pb::Function& proto() const { return function_; }

  // In the order of the function's outputs. Each may share its memory with an input.
  std::vector<at::Tensor> Call(Inputs inputs) const;
  // The same for each of some clients by itself, with a row for each in every output.
  std::vector<at::Tensor> CallForEach(int64_t clients, Inputs inputs) const;

 private:
  std::vector<at::Tensor> Gather(Inputs inputs) const;
  std::vector<at::Tensor> Finish(std::vector<at::Tensor> results) const;

  const pb::Function& function_;
  const std::shared_ptr<const VectorOrder> order_;
  const GraphRunner runner_;
  // Whether each element of a vector depends only on the same of the others. Their order then makes
  // no difference, and they are used as they lie.
  const bool elementwise_;
};

}  // namespace fedflock
