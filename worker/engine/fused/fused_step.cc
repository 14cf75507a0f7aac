#include "worker/engine/fused/fused_step.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <map>

#include "worker/engine/torch/slot_schedule.h"

namespace fedflock {
namespace {

// From `column` on. None for a column of -1.
template <typename T>
kernels::Rows<T> RowsOf(const at::Tensor& matrix, int64_t column = 0) {
  if (column < 0) return {};
  return {matrix.data_ptr<std::remove_const_t<T>>() + column, matrix.stride(0)};
}

bool IsNorm(const KernelCall& call) {
  return call.layer != nullptr && std::holds_alternative<NormSpec>(call.layer->spec);
}

}  // namespace

FusedStep::FusedStep(const Job& job, const FusedGraph& graph, const StateLayout& layout,
                     const DeviceTable& data, const Stack& stack,
                     absl::Span<const int> dropout_nodes, Device& device)
    : integers_(stack.state.integers) {
  const int64_t batch = job.LargestBatch();
  std::vector<kernels::ValueBuffers> buffers;
  for (const FusedValue& value : graph.values) {
    const kernels::ValueShape& shape = value.shape;
    buffers.push_back(
        {Allocate(batch * shape.size() * shape.bytes),
         Allocate(value.learns ? batch * shape.gradient_size() * shape.gradient_bytes : 0),
         static_cast<uint8_t*>(Allocate(value.is_maximum ? batch * shape.size() : 0))});
    key_fields_.push_back(
        value.dropout_node < 0 ? -1 : SlotRecord::KeyField(dropout_nodes, value.dropout_node));
  }

  const bool raw = !data.changes_images();
  const std::vector<KernelCall> calls =
      CallsOf(job, graph, {raw ? static_cast<int>(data.x().element_size()) : 4, raw},
              {integers_.size(0), device.kernels()->multiprocessors()});
  // Each norm keeps its statistics, and all other layers share one scratch.
  const auto owner = [](const KernelCall& call) { return IsNorm(call) ? call.layer : nullptr; };
  std::map<const FusedLayer*, kernels::Rows<float>> scratch;
  std::vector<KernelCode> codes;
  for (const KernelCall& call : calls) {
    int64_t& floats = scratch[owner(call)].stride;
    floats = std::max(floats, RoundUp(call.scratch_floats, kLineFloats));
    codes.push_back(call.code);
  }
  for (auto& [layer, rows] : scratch)
    rows.first = static_cast<float*>(Allocate(rows.stride * int64_t{sizeof(float)}));

  const std::vector<const Kernel*> compiled = device.kernels()->Compile(codes);
  const auto buffers_of = [&](int value) {
    return value < 0 ? kernels::ValueBuffers{} : buffers[value];
  };
  for (const KernelCall& call : calls) {
    launches_.push_back({call,
                         {.batch = static_cast<int>(batch),
                          .in = buffers_of(call.in),
                          .addend = buffers_of(call.addend),
                          .out = buffers_of(call.out),
                          .sign = stack.sign,
                          .scratch = scratch[owner(call)],
                          .examples = data.x().const_data_ptr(),
                          .shift = data.shift().const_data_ptr<float>(),
                          .scale = data.scale().const_data_ptr<float>(),
                          .targets = RowsOf<const float>(data.y()),
                          .losses = RowsOf<double>(stack.losses)},
                         compiled[launches_.size()]});
    if (call.layer != nullptr) Bind(layout, stack, launches_.back());
  }

  if (graph.counters.empty()) return;
  std::vector<int64_t> steps(layout.integer_size());
  for (const auto& [name, step] : graph.counters) steps[layout.OffsetOf(name)] += step;
  counter_steps_ = UploadAll(steps, device);
}

void* FusedStep::Allocate(int64_t bytes_of_slot) {
  return memory_.emplace_back(integers_.new_zeros({integers_.size(0) * bytes_of_slot}, at::kByte))
      .data_ptr();
}

void FusedStep::Bind(const StateLayout& layout, const Stack& stack, Launch& launch) const {
  const FusedLayer& layer = *launch.call.layer;
  const auto offset = [&](const char* name) {
    return layout.OffsetOf(ArgumentOf(*layer.node, name).tensor());
  };
  kernels::LayerArguments& arguments = launch.arguments;
  arguments.weight = RowsOf<const float>(stack.state.floats, offset("weight"));
  arguments.bias = RowsOf<const float>(stack.state.floats, offset("bias"));
  arguments.weight_target = RowsOf<float>(stack.target, offset("weight"));
  arguments.bias_target = RowsOf<float>(stack.target, offset("bias"));
  if (const auto* norm = std::get_if<NormSpec>(&layer.spec)) {
    arguments.running_mean = RowsOf<float>(stack.state.floats, offset("running_mean"));
    arguments.running_variance = RowsOf<float>(stack.state.floats, offset("running_var"));
    arguments.eps = static_cast<float>(norm->eps);
    arguments.momentum = static_cast<float>(norm->momentum);
  }
}

void FusedStep::Run(const at::Tensor& records, const at::Tensor& rows,
                    const at::Tensor& examples) const {
  const int64_t slots = records.size(0);
  const auto width = static_cast<int>(rows.size(1));
  const auto key_of = [&](int value) {
    return RowsOf<const int64_t>(records, value < 0 ? -1 : key_fields_[value]);
  };
  for (const auto& [call, bound, kernel] : launches_) {
    kernels::LayerArguments arguments = bound;
    arguments.row_count = RowsOf<const int64_t>(records, SlotRecord::kRowCount);
    arguments.rate = RowsOf<const float>(records.view(at::kFloat), 2 * SlotRecord::kStepSize);
    arguments.row_numbers = RowsOf<const int64_t>(rows);
    arguments.in.key = key_of(call.in);
    arguments.out.key = key_of(call.out);
    arguments.addend.key = key_of(call.addend);
    arguments.width = width;
    if (examples.defined()) arguments.examples = examples.const_data_ptr();
    kernel->Launch(call.blocks(width), slots, &arguments);
  }
  if (counter_steps_.defined()) {
    integers_.narrow(0, 0, slots)
        .addcmul_(records.narrow(1, SlotRecord::kRowCount, 1).clamp_max(1), counter_steps_);
  }
}

}  // namespace fedflock
