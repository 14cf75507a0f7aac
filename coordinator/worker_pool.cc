#include "coordinator/worker_pool.h"

namespace fedflock {
namespace {

std::string_view DeviceType(const WorkerLink& worker) {
  const std::string_view device = worker.info().device();
  return device.substr(0, device.find(':'));
}

}  // namespace

void WorkerLink::Send(const pb::Command& command) {
  const absl::MutexLock lock(mutex_);
  if (writer_) writer_(command);
}

void WorkerPool::Add(const std::shared_ptr<WorkerLink>& worker) {
  const absl::MutexLock lock(mutex_);
  workers_.push_back(worker);
  metrics_.SetWorkers(workers_.size());
}

void WorkerPool::Remove(const std::shared_ptr<WorkerLink>& worker) {
  {
    const absl::MutexLock lock(mutex_);
    std::erase(workers_, worker);
    metrics_.SetWorkers(workers_.size());
  }
  inbox_.Push(
      {worker, absl::UnavailableError("it was lost: its process ended or stopped answering")});
  const absl::MutexLock lock(worker->mutex_);
  worker->writer_ = nullptr;
}

WorkerGroup WorkerPool::WaitForGroup(size_t count, absl::Duration timeout) {
  const auto enough = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return workers_.size() >= count; };
  const absl::MutexLock lock(mutex_);
  if (!mutex_.AwaitWithTimeout(absl::Condition(&enough), timeout)) return {};
  WorkerGroup group;
  for (const auto& worker : workers_) {
    if (DeviceType(*worker) == DeviceType(*workers_.front())) group.push_back(worker);
  }
  return group;
}

}  // namespace fedflock
