#include "worker/engine/engine.h"

#include "common/experiment/schema.h"
#include "common/model/graph.h"
#include "worker/device/cpu.h"
#include "worker/engine/native/native_network.h"
#include "worker/engine/threaded_engine.h"
#include "worker/engine/torch/stacked_engine.h"
#include "worker/engine/torch/torch_network.h"
#include "worker/flat/optimizer.h"

namespace fedflock {
namespace {

// The memory that a GPU's stack may fill, unless `--stack` sets its size.
constexpr int64_t kStackBytes = int64_t{4} << 30;

int64_t CohortSize(const Job& job) {
  const int64_t size = job.experiment.federated().clients_per_round();
  return size == kWord ? job.store.clients() : size;
}

// An estimate for one client in flight: its model, gradient, moments and sum, and each layer's
// output with its gradient.
int64_t ClientBytes(const Job& job) {
  int64_t values = ElementCount(job.model.input_shape());
  for (const pb::Node& node : job.model.train().nodes()) values += ElementCount(node.shape());
  const int moments = Optimizer(job.experiment.client().optimizer()).rule().moments();
  return (4 + moments) * StateBytes(job.model) +
         2 * values * job.LargestBatch() * int64_t{sizeof(float)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeEngine(const Job& job, const pb::RunOptions& options,
                                                   at::Device device, ThreadPool& pool,
                                                   pb::EngineInfo& info) {
  const bool stacked = !device.is_cpu() || options.stack() > 1;
  if (options.engine() == pb::RunOptions::NATIVE && stacked) {
    return BadInput("--engine native: expected `--device cpu` without `--stack`, found ",
                    device.is_cpu() ? "`--stack`" : device.str());
  }
  int64_t in_flight = pool.size();
  if (stacked) in_flight = options.stack() > 0 ? options.stack() : kStackBytes / ClientBytes(job);
  in_flight = std::clamp<int64_t>(in_flight, 1, CohortSize(job));
  info.set_clients_in_flight(static_cast<int>(in_flight));
  info.set_memory_bytes(in_flight * ClientBytes(job) + 4 * StateBytes(job.model));
  if (job.experiment.precision() == pb::Experiment::bf16 && device.is_cpu() && !CpuHasBf16()) {
    info.add_notes(
        "this CPU has no bf16 arithmetic, so operands are rounded to bf16 and multiplied in fp32");
  }

  info.set_name("torch");
  if (stacked) return MakeStackedEngine(job, in_flight, device);
  if (options.engine() != pb::RunOptions::TORCH) {
    absl::StatusOr<NetworkSource> native = NativeNetworks(job);
    if (native.ok()) {
      info.set_name("native");
      return MakeThreadedEngine(job, *std::move(native), pool);
    }
    const std::string why =
        absl::StrCat("the native engine cannot run ", native.status().message());
    if (options.engine() == pb::RunOptions::NATIVE) return BadInput("--engine native: ", why);
    info.add_notes(absl::StrCat(why, ", so the torch engine is used"));
  }
  return MakeThreadedEngine(job, TorchNetworks(job), pool);
}

}  // namespace fedflock
