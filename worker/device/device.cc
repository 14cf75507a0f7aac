#include "worker/device/device.h"

#include <ATen/ops/from_blob.h>
#include <malloc.h>

#include "common/host.h"
#include "worker/device/cpu.h"

namespace fedflock {
namespace {

class HostMark final : public Mark {
 public:
  absl::Time Wait() override { return time_; }

 private:
  absl::Time time_ = absl::Now();
};

class HostLane final : public Lane {
 public:
  void Run(absl::FunctionRef<void()> work) override { work(); }
  std::function<void()> Capture(std::function<void()> step) override { return step; }
  void FollowMain() override {}
  void HandBack(absl::Span<const at::Tensor> /*results*/) override {}
};

}  // namespace

std::string Device::Name() const { return DescribeCpu(); }
std::string Device::Identity() const { return HostIdentity(); }
int64_t Device::FreeBytes() const { return FreeMemoryBytes(); }
int64_t Device::UsedBytes() const { return OwnMemoryBytes(); }
void Device::ReleaseCache() { malloc_trim(0); }
std::unique_ptr<Lane> Device::NewLane() { return std::make_unique<HostLane>(); }
std::shared_ptr<Mark> Device::Now() { return std::make_shared<HostMark>(); }

pb::Activity Device::TakeActivity() {
  pb::Activity activity = timeline_.Take();
  activity.set_memory_bytes(UsedBytes());
  return activity;
}

at::Tensor HostView(const void* values, at::IntArrayRef shape, at::ScalarType type) {
  return at::from_blob(const_cast<void*>(values), shape, type);
}

}  // namespace fedflock
