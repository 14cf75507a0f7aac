#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

namespace fedflock {

// How convolutions and linear layers compute.
struct ProductPrecision {
  at::ScalarType operands = at::kFloat;
  // Round the operands to that type, but compute in fp32.
  bool emulated = false;

  static ProductPrecision For(pb::Experiment::Precision precision, at::Device device);
};

struct GraphInputs {
  at::Tensor batch;
  // In the order of `ModelGraph::state`.
  absl::Span<const at::Tensor> state;
  // Applies the dropout of node number `node` to `x`.
  std::function<at::Tensor(const at::Tensor& x, double p, int node)> dropout;
  // 1 for each real row of the batch and 0 for each that pads it; undefined where none does.
  at::Tensor row_mask;
};

// Runs a graph through ATen's dispatcher, so it works on any device, under autograd and under vmap.
// Like LibTorch, it reports failures by exception.
class GraphRunner {
 public:
  GraphRunner(const pb::ModelGraph& model, const pb::Graph& graph, ProductPrecision precision);
  ~GraphRunner();

  // The output, as float32.
  at::Tensor Run(const GraphInputs& inputs) const;

 private:
  struct Step;

  ProductPrecision precision_;
  std::vector<Step> steps_;
  size_t value_count_ = 0;
  size_t output_ = 0;
};

// For `outputs` of [rows, outputs] and `targets` of [rows, targets]: each row's loss, and how much
// of it is answered correctly.
at::Tensor RowLosses(pb::Model::Loss loss, const at::Tensor& outputs, const at::Tensor& targets);
at::Tensor RowHits(pb::Model::Loss loss, const at::Tensor& outputs, const at::Tensor& targets);

}  // namespace fedflock
