#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "worker/device/device.h"
#include "worker/engine/job.h"

namespace fedflock {

// How convolutions and linear layers compute.
struct ProductPrecision {
  at::ScalarType operands = at::kFloat;
  // Round the operands to that type, but compute in fp32.
  bool emulated = false;

  static ProductPrecision For(pb::Experiment::Precision precision, at::Device device);
};

// The values of `ModelGraph::frozen`, which all clients on a device share. On the CPU they are the
// job's own memory.
using FrozenTensors = std::vector<at::Tensor>;
FrozenTensors LoadFrozen(const Job& job, Device& device);

struct GraphInputs {
  at::Tensor batch;
  at::Tensor targets;
  // In the order of `ModelGraph::state`.
  absl::Span<const at::Tensor> state;
  // Applies the dropout of node number `node` to `x`, with that node's draws from `first` on.
  std::function<at::Tensor(const at::Tensor& x, double p, int node, int64_t first)> dropout;
  // 1 for each real row of the batch and 0 for each that pads it; undefined where none does.
  at::Tensor row_mask;
  // Set under vmap: gives each client its own copy of a tensor, unless it has one.
  std::function<at::Tensor(const at::Tensor&)> spread;
};

// As float32. Each is undefined where the graph has none.
struct GraphOutputs {
  at::Tensor prediction;
  at::Tensor loss;
};

// Runs a graph through ATen's dispatcher, so it works on any device, under autograd and under vmap.
// Only the training graph changes the state. Like LibTorch, it reports failures by exception.
class GraphRunner {
 public:
  // `graph` is one of the job's.
  GraphRunner(const Job& job, const pb::Graph& graph, FrozenTensors frozen, at::Device device);
  // For a function of a user's method, which computes in fp32.
  GraphRunner(const pb::Function& function, at::Device device);
  ~GraphRunner();

  GraphOutputs Run(const GraphInputs& inputs) const;
  // A function's results. Its inputs are the `state`.
  std::vector<at::Tensor> Results(const GraphInputs& inputs) const;

 private:
  struct Step;

  // `given` names the values before the first node, and says of each whether the graph may change
  // it.
  void Plan(absl::Span<const std::pair<std::string, bool>> given);
  std::vector<c10::IValue> Compute(const GraphInputs& inputs) const;
  c10::IValue Operand(const Step& step, const c10::IValue& value) const;
  void Call(const Step& step, const GraphInputs& inputs, std::vector<c10::IValue>& stack) const;

  const pb::Graph& graph_;
  const FrozenTensors frozen_;
  const at::Device device_;
  const ProductPrecision precision_{};
  std::vector<Step> steps_;
  // Values are numbered: the state, the frozen tensors, the batch, its targets, then nodes'
  // outputs.
  std::map<std::string, size_t> numbers_;
  size_t value_count_ = 0;
  // Those before the first node that the graph writes into, and must not.
  std::vector<size_t> copied_;
};

}  // namespace fedflock
