#include "worker/engine/make_engine.h"

#include <torch/version.h>

#include <cmath>

#include "common/exit.h"
#include "common/model/graph.h"
#include "common/protocol.h"
#include "worker/device/cpu.h"
#include "worker/engine/learners/learners.h"
#include "worker/engine/memory_plan.h"
#include "worker/engine/native/native_network.h"
#include "worker/engine/threaded_engine.h"
#include "worker/engine/torch/cpu_products.h"
#include "worker/engine/torch/lane_choice.h"
#include "worker/engine/torch/stacked_engine.h"
#include "worker/engine/torch/torch_network.h"

namespace fedflock {
namespace {

// Bounds a step's captured memory and its start-up trial.
constexpr int64_t kMaxGpuStack = 4096;
// The rest of a device's free memory is left to libraries and to fragmentation.
constexpr double kUsableShare = 0.9;

class Factory {
 public:
  Factory(const Job& job, const pb::RunOptions& options, MemoryShare share, Device& device)
      : job_(job), options_(options), share_(share), device_(device) {}

  absl::StatusOr<PlannedEngine> Make(ThreadPool& pool) && {
    const pb::Experiment::Precision precision = job_.experiment.precision();
    if (job_.HasSmallLearner()) {
      result_.info.set_name("native");
      RETURN_IF_ERROR(MakeThreaded(SmallLearners(job_), pool));
      return std::move(result_);
    }
    if (OnCpu()) NoteCpuPrecision(precision);
    // For every engine, or a method's products would round by what this process ran before.
    if (OnCpu()) UseNativeProducts();
    const bool stacked = !OnCpu() || options_.stack() > 1 || precision == pb::Experiment::fp16;
    if (OnCpu() && stacked && options_.engine() == pb::RunOptions::NATIVE) {
      return BadInput(
          "--engine native: on a CPU, expected no `--stack` and a precision other than fp16, "
          "found ",
          options_.stack() > 1 ? "`--stack`" : "fp16");
    }
    result_.info.set_name("torch");
    result_.stacked = stacked;
    if (stacked) {
      RETURN_IF_ERROR(MakeStacked());
    } else {
      ASSIGN_OR_RETURN(std::optional<NetworkSource> native,
                       IfNative<NetworkSource>([&] { return NativeNetworks(job_); }));
      RETURN_IF_ERROR(MakeThreaded(native ? *std::move(native) : TorchNetworks(job_), pool));
    }
    return std::move(result_);
  }

 private:
  bool OnCpu() const { return device_.kernels() == nullptr; }

  void NoteCpuPrecision(pb::Experiment::Precision precision) {
    if (precision == pb::Experiment::tf32)
      result_.info.add_notes("a CPU has no tf32, so it computes in fp32");
    if (precision == pb::Experiment::bf16 && !CpuHasBf16()) {
      result_.info.add_notes(
          "this CPU has no bf16 arithmetic, so operands are rounded to bf16 and multiplied in "
          "fp32");
    }
    if (precision == pb::Experiment::fp16) {
      result_.info.add_notes(
          "on a CPU, fp16 is for checking results: one thread of each worker rounds operands to "
          "fp16 and multiplies them in fp32");
    }
  }

  absl::StatusOr<MemoryPlan> Plan(const MemoryNeeds& needs, int64_t max_clients) {
    max_clients = std::min(max_clients, CohortSize(job_.experiment, job_.store.clients()));
    if (options_.max_clients_in_flight() > 0)
      max_clients = std::min(max_clients, options_.max_clients_in_flight());
    auto budget = static_cast<int64_t>(kUsableShare * static_cast<double>(device_.FreeBytes()) /
                                       std::max(share_.workers, 1));
    if (options_.memory_limit() > 0) {
      budget = std::min(budget, options_.memory_limit());
      device_.LimitMemory(options_.memory_limit());
    }
    // The caller gets what it wants, up to most of what one client leaves.
    const int64_t spare = std::max<int64_t>(budget - needs.shared - needs.per_client, 0);
    result_.kept_bytes = result_.stacked ? std::min(share_.wanted_bytes, spare / 4 * 3) : 0;
    ASSIGN_OR_RETURN(const MemoryPlan plan,
                     PlanMemory(needs, budget - result_.kept_bytes, max_clients));
    result_.least_bytes = needs.shared + needs.per_client;
    result_.info.set_clients_in_flight(static_cast<int>(plan.clients_in_flight));
    result_.info.set_memory_bytes(plan.total_bytes);
    result_.info.set_budget_bytes(budget);
    if (plan.staging_bytes > 0) {
      result_.info.add_notes(
          absl::StrCat("the data, ", BytesText(needs.data),
                       ", does not fit beside the clients, so it is prefetched as they train"));
    }
    return plan;
  }

  absl::Status MakeThreaded(NetworkSource source, ThreadPool& pool) {
    ASSIGN_OR_RETURN(
        const MemoryPlan plan,
        Plan(MemoryNeeds::OfThreads(job_, source.pass_rows, source.test_pass_rows), pool.size()));
    result_.engine =
        MakeThreadedEngine(job_, std::move(source), plan.clients_in_flight, device_, pool);
    return absl::OkStatus();
  }

  // What `make` gives for the native engine. Empty where the torch engine is to be used.
  template <typename Native>
  absl::StatusOr<std::optional<Native>> IfNative(absl::FunctionRef<absl::StatusOr<Native>()> make) {
    if (options_.engine() == pb::RunOptions::TORCH) return std::nullopt;
    absl::StatusOr<Native> native = make();
    if (native.ok()) {
      result_.info.set_name("native");
      return *std::move(native);
    }
    const std::string why =
        absl::StrCat("the native engine cannot run ", native.status().message());
    if (options_.engine() == pb::RunOptions::NATIVE) return BadInput("--engine native: ", why);
    result_.info.add_notes(absl::StrCat(why, ", so the torch engine is used"));
    return std::nullopt;
  }

  absl::Status MakeStacked() {
    int64_t max_clients = OnCpu() ? 1 : kMaxGpuStack;
    if (options_.stack() > 0)
      max_clients = std::min<int64_t>(options_.stack(), KernelCompiler::kMaxGridRows);
    std::optional<FusedGraph> fused;
    if (!OnCpu()) {
      ASSIGN_OR_RETURN(fused, IfNative<FusedGraph>([&]() -> absl::StatusOr<FusedGraph> {
                         if (device_.kernels()->has_tensor_cores()) return Fuse(job_);
                         return absl::UnimplementedError("on a GPU from before Ampere");
                       }));
    }
    // The kernels pad each layer's channels, which makes a narrow model several times as large.
    const double growth =
        fused ? static_cast<double>(StateLayout(job_.model, fused->arrangements).float_size()) /
                    static_cast<double>(StateLayout(job_.model).float_size())
              : 1;
    const auto padded = [&](int64_t bytes) {
      return std::llround(static_cast<double>(bytes) * growth);
    };
    share_.wanted_bytes = padded(share_.wanted_bytes);
    ASSIGN_OR_RETURN(
        const MemoryPlan plan,
        Plan(MemoryNeeds::OfStack(job_, padded(StateBytes(job_.model)), !OnCpu()), max_clients));
    std::unique_ptr<StackedEngine> engine = MakeStackedEngine(job_, plan, device_, fused);
    ASSIGN_OR_RETURN(const int lanes, CountLanes(*engine, fused.has_value()));
    engine->SetLanes(lanes);
    device_.ReleaseCache();
    result_.engine = std::move(engine);
    return absl::OkStatus();
  }

  // On a CPU nothing is measured, so that no timing decides a result.
  absl::StatusOr<int> CountLanes(StackedEngine& engine, bool fused) {
    if (options_.streams() > 0) return options_.streams();
    const bool convolves =
        std::ranges::any_of(job_.model.train().nodes(),
                            [](const pb::Node& node) { return node.op() == "aten::conv2d"; });
    if (OnCpu() || fused || !convolves || options_.dry_run() || engine.clients_in_flight() == 1)
      return 1;
    const auto time = [&](int lanes) -> absl::StatusOr<double> {
      engine.SetLanes(lanes);
      device_.ReleaseCache();
      absl::StatusOr<double> seconds;
      RETURN_IF_ERROR(CatchExceptions([&] { return (seconds = engine.TimeTrial()).status(); }));
      return seconds;
    };
    std::string key =
        absl::StrCat(device_.Name(), ",", TORCH_VERSION, ",", job_.experiment.precision(), ",",
                     job_.LargestBatch(), ShapeText(job_.model.input_shape()));
    for (const pb::Node& node : job_.model.train().nodes())
      absl::StrAppend(&key, node.op(), ShapeText(node.shape()));
    for (const pb::StateTensor& tensor : job_.model.state()) key += ShapeText(tensor.shape());
    ASSIGN_OR_RETURN(const LaneChoice choice,
                     ChooseLanes(engine.clients_in_flight(), CacheFolder() / "streams", key, time));
    result_.info.add_notes(choice.note);
    return choice.lanes;
  }

  const Job& job_;
  const pb::RunOptions& options_;
  MemoryShare share_;
  Device& device_;
  PlannedEngine result_;
};

}  // namespace

absl::Status PlannedEngine::Retry(absl::FunctionRef<absl::Status()> work, Device& device,
                                  std::vector<std::string>& notes) const {
  while (true) {
    absl::Status status = CatchExceptions(work);
    if (!absl::IsResourceExhausted(status)) return status;
    const int64_t before = engine->clients_in_flight();
    engine->Shrink(CeilDiv(before, 2));
    device.ReleaseCache();
    if (before == 1)
      return absl::ResourceExhaustedError(OneClientDoesNotFit(least_bytes, device.FreeBytes()));
    notes.push_back(absl::StrCat("out of memory with ", before,
                                 " clients in flight; going on with ",
                                 engine->clients_in_flight()));
  }
}

absl::StatusOr<PlannedEngine> MakeEngine(const Job& job, const pb::RunOptions& options,
                                         MemoryShare share, Device& device, ThreadPool& pool) {
  return Factory(job, options, share, device).Make(pool);
}

}  // namespace fedflock
