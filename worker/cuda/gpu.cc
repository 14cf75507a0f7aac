#include <ATen/Context.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>
#include <c10/core/AutogradState.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/protocol.h"
#include "worker/cuda/cuda.h"
#include "worker/cuda/runtime_compiler.h"

namespace fedflock {
namespace {

using c10::cuda::CUDAStream;
using c10::cuda::CUDAStreamGuard;

// Larger uploads happen once a run, and are not worth pinning memory for.
constexpr size_t kMaxPinnedUpload = size_t{256} << 20;

// Later work on `follower` comes after what `leader` holds now.
void Follow(const CUDAStream& follower, const CUDAStream& leader) {
  at::cuda::CUDAEvent event;
  event.record(leader);
  event.block(follower);
}

void Await(const at::cuda::CUDAEvent& event) {
  const absl::Time deadline = absl::Now() + kRoundTimeout;
  while (!event.query()) {
    TORCH_CHECK(absl::Now() < deadline, "the GPU did not finish its work in time");
    std::this_thread::yield();
  }
}

// One moment on both the device's clock and the host's.
struct Anchor {
  explicit Anchor(const CUDAStream& stream) {
    event.record(stream);
    Await(event);
    time = absl::Now();
  }

  at::cuda::CUDAEvent event{cudaEventDefault};
  absl::Time time;
};

class GpuMark final : public Mark {
 public:
  explicit GpuMark(std::shared_ptr<const Anchor> anchor) : anchor_(std::move(anchor)) {
    event_.record();
  }

  absl::Time Wait() override {
    Await(event_);
    return anchor_->time + absl::Milliseconds(anchor_->event.elapsed_time(event_));
  }

 private:
  std::shared_ptr<const Anchor> anchor_;
  at::cuda::CUDAEvent event_{cudaEventDefault};
};

// Its graphs share a memory pool and the stream's cuBLAS workspace. That is safe since they run one
// after another, and nothing that one allocates outlasts it.
class GpuLane final : public Lane {
 public:
  explicit GpuLane(const CUDAStream& main)
      : main_(main), stream_(c10::cuda::getStreamFromPool(false, main.device_index())) {}
  // Destroying a graph frees memory that a replay may still use.
  ~GpuLane() override { cudaStreamSynchronize(stream_); }

  void Run(absl::FunctionRef<void()> work) override {
    const CUDAStreamGuard guard(stream_);
    work();
  }

  std::function<void()> Capture(std::function<void()> step) override {
    at::cuda::CUDAGraph& graph = *graphs_.emplace_back(std::make_unique<at::cuda::CUDAGraph>());
    graph.capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
    try {
      step();
    } catch (...) {
      // The stream must leave capture before it is used again, as after running out of memory.
      graph.capture_end();
      throw;
    }
    graph.capture_end();
    return [&graph] { graph.replay(); };
  }

  void FollowMain() override { Follow(stream_, main_); }

  void HandBack(absl::Span<const at::Tensor> results) override {
    Follow(main_, stream_);
    for (const at::Tensor& result : results) result.record_stream(main_);
  }

 private:
  const CUDAStream main_;
  const CUDAStream stream_;
  const at::cuda::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  std::vector<std::unique_ptr<at::cuda::CUDAGraph>> graphs_;
};

class Gpu final : public Device {
 public:
  // The copy streams come from the pool of high priority, which lanes never reach.
  explicit Gpu(c10::DeviceIndex index)
      : index_(index),
        main_(c10::cuda::getDefaultCUDAStream(index)),
        uploads_(c10::cuda::getStreamFromPool(true, index)),
        downloads_(c10::cuda::getStreamFromPool(true, index)),
        anchor_(std::make_shared<Anchor>(main_)) {}

  at::Device torch() const override { return {at::kCUDA, index_}; }
  std::string Name() const override { return Properties().name; }

  // NCCL_HOSTID makes NCCL take processes for separate hosts, so that one GPU can test two ranks.
  std::string Identity() const override {
    const cudaUUID_t& uuid = Properties().uuid;
    return absl::StrCat(absl::BytesToHexString({uuid.bytes, sizeof uuid.bytes}),
                        absl::NullSafeStringView(std::getenv("NCCL_HOSTID")));
  }

  void BeginRun(pb::Experiment::Precision precision) override {
    // cuDNN's default is TF32 on.
    at::globalContext().setAllowTF32CuDNN(precision == pb::Experiment::tf32);
    at::globalContext().setAllowTF32CuBLAS(precision == pb::Experiment::tf32);
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
    at::globalContext().setAllowFP16ReductionCuBLAS(false);
    LimitMemory(INT64_MAX);
    kernels_ = MakeRuntimeCompiler(Properties());
  }

  int64_t FreeBytes() const override {
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(free);
  }

  int64_t UsedBytes() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).reserved_bytes[0].current;
  }

  void LimitMemory(int64_t bytes) override {
    const double share =
        static_cast<double>(bytes) / static_cast<double>(Properties().totalGlobalMem);
    c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(share, 1.0), index_);
  }

  void ReleaseCache() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

  at::Tensor Upload(const at::Tensor& host) override {
    const CUDAStream user = c10::cuda::getCurrentCUDAStream(index_);
    // LibTorch keeps a pinned block from reuse until the copy from it is done.
    const at::Tensor source = host.nbytes() > kMaxPinnedUpload ? host : Pinned(host).copy_(host);
    const CUDAStreamGuard guard(uploads_);
    at::Tensor copy = at::empty(host.sizes(), host.options().device(torch()));
    TimedCopy(source, copy);
    Follow(user, uploads_);
    copy.record_stream(user);
    return copy;
  }

  PendingCopy Download(const at::Tensor& tensor) override {
    // Later work may change the tensor while the copy runs.
    const at::Tensor snapshot = tensor.clone(at::MemoryFormat::Contiguous);
    Follow(downloads_, c10::cuda::getCurrentCUDAStream(index_));
    snapshot.record_stream(downloads_);
    const CUDAStreamGuard guard(downloads_);
    const at::Tensor host = Pinned(tensor);
    return {host, TimedCopy(snapshot, host)};
  }

  std::unique_ptr<Lane> NewLane() override { return std::make_unique<GpuLane>(main_); }

  KernelCompiler* kernels() override { return kernels_.get(); }

  std::shared_ptr<Mark> Now() override { return std::make_shared<GpuMark>(anchor_); }

  pb::Activity TakeActivity() override {
    pb::Activity activity = Device::TakeActivity();
    // Times from an anchor are floats, which lose their microseconds within seconds.
    anchor_ = std::make_shared<Anchor>(main_);
    return activity;
  }

 private:
  const cudaDeviceProp& Properties() const { return *at::cuda::getDeviceProperties(index_); }

  static at::Tensor Pinned(const at::Tensor& like) {
    return at::empty(like.sizes(), at::dtype(like.scalar_type()).pinned_memory(true));
  }

  // Returns the copy's end.
  std::shared_ptr<Mark> TimedCopy(const at::Tensor& from, const at::Tensor& to) {
    std::shared_ptr<Mark> begin = Now();
    to.copy_(from, /*non_blocking=*/true);
    std::shared_ptr<Mark> end = Now();
    timeline().AddTransfer(to.is_cuda(), static_cast<int64_t>(to.nbytes()), std::move(begin), end);
    return end;
  }

  const c10::DeviceIndex index_;
  const CUDAStream main_;
  const CUDAStream uploads_;
  const CUDAStream downloads_;
  // One for each run, so that a worker does not keep the kernels of all.
  std::unique_ptr<KernelCompiler> kernels_;
  std::shared_ptr<const Anchor> anchor_;
};

}  // namespace

int CountGpus() {
  // LibTorch's own count warns on standard error where there is no driver.
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::unique_ptr<Device> OpenGpu(int index) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  at::globalContext().setDeterministicCuDNN(true);
  // The backward pass then runs on this thread, inside its capture.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  return std::make_unique<Gpu>(index);
}

}  // namespace fedflock
