#include "coordinator/worker_pool.h"

#include <algorithm>

namespace fedflock {
namespace {

std::string_view DeviceType(const WorkerLink& worker) {
  const std::string_view device = worker.info().device();
  return device.substr(0, device.find(':'));
}

absl::Status Loss() {
  return absl::UnavailableError("it was lost: its process ended or stopped answering");
}

}  // namespace

void WorkerLink::Send(const pb::Command& command) {
  const absl::MutexLock lock(writer_mutex_);
  if (writer_) writer_(command);
}

void WorkerLink::DeliverTo(std::shared_ptr<Inbox> inbox) {
  {
    const absl::MutexLock lock(inbox_mutex_);
    inbox_ = std::move(inbox);
  }
  if (lost_) Deliver(Loss());
}

void WorkerLink::Deliver(absl::StatusOr<pb::Report> report) {
  absl::ReleasableMutexLock lock(inbox_mutex_);
  const std::shared_ptr<Inbox> inbox = inbox_;
  lock.Release();
  if (inbox != nullptr) inbox->Push({this, std::move(report)});
}

void WorkerLink::Lose() {
  Deliver(Loss());
  const absl::MutexLock lock(writer_mutex_);
  writer_ = nullptr;
}

void WorkerPool::Add(const std::shared_ptr<WorkerLink>& worker) {
  const absl::MutexLock lock(mutex_);
  workers_.push_back(worker);
  free_.push_back(worker);
  metrics_.SetWorkers(workers_.size());
}

void WorkerPool::Remove(const std::shared_ptr<WorkerLink>& worker) {
  {
    const absl::MutexLock lock(mutex_);
    worker->lost_ = true;
    std::erase(workers_, worker);
    std::erase(free_, worker);
    metrics_.SetWorkers(workers_.size());
  }
  worker->Lose();
}

std::vector<pb::WorkerInfo> WorkerPool::List() {
  const absl::MutexLock lock(mutex_);
  std::vector<pb::WorkerInfo> all;
  for (const auto& worker : workers_) all.push_back(worker->info());
  return all;
}

bool WorkerPool::WaitForCount(size_t count, absl::Duration timeout) {
  const auto enough = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return workers_.size() >= count; };
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&enough), timeout);
}

WorkerGroup::iterator WorkerPool::FindFor(const WorkerGroup& group, size_t limit) {
  return std::ranges::find_if(free_, [&](const auto& worker) {
    return group.empty() || (group.size() < limit && DeviceType(*worker) == DeviceType(*group[0]));
  });
}

void WorkerPool::Refill(WorkerGroup& group, size_t limit, absl::Duration timeout) {
  const absl::MutexLock lock(mutex_);
  std::erase_if(group, [](const auto& worker) { return worker->lost(); });
  const auto any = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !group.empty() || !free_.empty();
  };
  mutex_.AwaitWithTimeout(absl::Condition(&any), timeout);
  for (auto next = FindFor(group, limit); next != free_.end(); next = FindFor(group, limit)) {
    group.push_back(*next);
    free_.erase(next);
  }
}

bool WorkerPool::HasMoreFor(const WorkerGroup& group, size_t limit) {
  const absl::MutexLock lock(mutex_);
  return FindFor(group, limit) != free_.end();
}

void WorkerPool::TakeBack(const WorkerGroup& group) {
  const absl::MutexLock lock(mutex_);
  std::ranges::copy_if(group, std::back_inserter(free_),
                       [](const auto& worker) { return !worker->lost(); });
}

}  // namespace fedflock
