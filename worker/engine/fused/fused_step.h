#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "worker/engine/fused/layer_kernels.h"
#include "worker/engine/torch/device_data.h"
#include "worker/flat/state.h"
#include "worker/kernels/arguments.h"

namespace fedflock {

// The forward and backward pass of a stack of clients, as kernels that are compiled for the model.
class FusedStep {
 public:
  // Each tensor has a row for each slot, and must outlive the step.
  struct Stack {
    ModelState state;
    // It gains `sign` times the step's rate times the gradient. With a sign of 0 it becomes the
    // gradient.
    at::Tensor target;
    float sign = 0;
    // Doubles, to which each row of a batch adds its loss.
    at::Tensor losses;
  };

  // `dropout_nodes` are those of the `SlotRecord`s. The device must have tensor cores.
  FusedStep(const Job& job, const FusedGraph& graph, const StateLayout& layout,
            const DeviceTable& data, const Stack& stack, absl::Span<const int> dropout_nodes,
            Device& device);

  // Trains a slot for each of `records`, whose view `rows` has the rows' numbers. Where the data
  // changes images, `examples` has the batches. It reads nothing back.
  void Run(const at::Tensor& records, const at::Tensor& rows, const at::Tensor& examples) const;

 private:
  struct Launch {
    KernelCall call;
    kernels::LayerArguments arguments;
    const Kernel* kernel = nullptr;
  };

  // Zeros, which last as long as the step.
  void* Allocate(int64_t bytes_of_slot);
  void Bind(const StateLayout& layout, const Stack& stack, Launch& launch) const;

  const at::Tensor integers_;
  // What a step adds to the integers. Undefined where it counts nothing.
  at::Tensor counter_steps_;
  std::vector<at::Tensor> memory_;
  // For each value: its dropout's field in a record, or -1.
  std::vector<int64_t> key_fields_;
  std::vector<Launch> launches_;
};

}  // namespace fedflock
