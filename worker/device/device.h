#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "proto/experiment.pb.h"
#include "worker/device/kernel.h"
#include "worker/device/timeline.h"

namespace fedflock {

// A queue of work that can run beside the device's main one: a CUDA stream.
class Lane {
 public:
  virtual ~Lane() = default;

  // Queues on this lane whatever `work` launches.
  virtual void Run(absl::FunctionRef<void()> work) = 0;
  // Inside `Run`: records `step` without running it, and returns what queues it again. `step` must
  // have run once on this lane, read nothing back, and touch only tensors that outlive the result.
  virtual std::function<void()> Capture(std::function<void()> step) = 0;

  // Later work on this lane comes after what the main queue holds now.
  virtual void FollowMain() = 0;
  // Later work on the main queue comes after what this lane holds now, and may read `results`.
  virtual void HandBack(absl::Span<const at::Tensor> results) = 0;
};

// A copy to the host that may be under way.
struct PendingCopy {
  at::Tensor host;
  std::shared_ptr<Mark> done;

  const at::Tensor& Wait() const {
    done->Wait();
    return host;
  }
};

// What a worker needs of its device beyond ATen's operators. This class is the CPU, where all work
// is done as it is queued; a GPU overrides it. One thread uses it, and failures are exceptions, as
// in LibTorch.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device torch() const { return at::kCPU; }
  // Such as the GPU's model.
  virtual std::string Name() const;
  // Equal for workers whose devices are one and the same.
  virtual std::string Identity() const;

  // Sets the precision of fp32 products and forgets any limit of the last run.
  virtual void BeginRun(pb::Experiment::Precision /*precision*/) {}

  // What this process could still get, and what it holds.
  virtual int64_t FreeBytes() const;
  virtual int64_t UsedBytes() const;
  // Where the allocator can, makes it fail past `bytes`.
  virtual void LimitMemory(int64_t /*bytes*/) {}
  // Returns memory that the allocator keeps for reuse.
  virtual void ReleaseCache();

  // The contiguous `host` on the device, for work that is queued later. The host does not wait. On
  // the CPU it is the same memory.
  virtual at::Tensor Upload(const at::Tensor& host) { return host; }
  // Copies `tensor` as work queued so far leaves it, while later work goes on.
  virtual PendingCopy Download(const at::Tensor& tensor) { return {tensor, Now()}; }

  virtual std::unique_ptr<Lane> NewLane();
  // Null on a CPU.
  virtual KernelCompiler* kernels() { return nullptr; }

  // The end of the work in the current queue.
  virtual std::shared_ptr<Mark> Now();
  // Work queued on the main queue from now on counts as `phase`.
  void Enter(Phase phase) {
    if (!timeline_.IsIn(phase)) timeline_.Enter(phase, Now());
  }
  // Waits for the device, and returns what it did since the last call.
  virtual pb::Activity TakeActivity();
  Timeline& timeline() { return timeline_; }

 private:
  Timeline timeline_;
};

// A view of `values`, to be uploaded and never written.
at::Tensor HostView(const void* values, at::IntArrayRef shape, at::ScalarType type);

// A copy of `values` on the device.
template <typename T>
at::Tensor UploadAll(const std::vector<T>& values, Device& device) {
  return device.Upload(
      HostView(values.data(), {std::ssize(values)}, c10::CppTypeToScalarType<T>::value).clone());
}

}  // namespace fedflock
