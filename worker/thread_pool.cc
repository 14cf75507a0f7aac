#include "worker/thread_pool.h"

#include <algorithm>
#include <utility>

#include "common/exit.h"

namespace fedflock {

ThreadPool::ThreadPool(int threads, const std::function<void()>& prepare) {
  prepare();
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back([this, thread, prepare] {
      prepare();
      Help(thread);
    });
  }
}

ThreadPool::~ThreadPool() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

absl::Status ThreadPool::ForEach(int64_t count, Task task, int max_threads) {
  {
    const absl::MutexLock lock(mutex_);
    next_index_ = 0;
    task_ = &task;
    count_ = count;
    invited_ = std::min<int64_t>(count, max_threads);
  }
  absl::Status status = Drain(0, task, count);
  const absl::MutexLock lock(mutex_);
  task_ = nullptr;
  const auto idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return busy_helpers_ == 0; };
  mutex_.Await(absl::Condition(&idle));
  status.Update(std::exchange(failure_, absl::OkStatus()));
  return status;
}

void ThreadPool::Help(int thread) {
  const auto wanted = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || (task_ != nullptr && thread < invited_);
  };
  const absl::MutexLock lock(mutex_);
  for (mutex_.Await(absl::Condition(&wanted)); !stopping_; mutex_.Await(absl::Condition(&wanted))) {
    const Task task = *task_;
    const int64_t count = count_;
    ++busy_helpers_;
    mutex_.unlock();
    const absl::Status status = Drain(thread, task, count);
    mutex_.lock();
    task_ = nullptr;
    failure_.Update(status);
    --busy_helpers_;
  }
}

absl::Status ThreadPool::Drain(int thread, Task task, int64_t count) {
  absl::Status status = CatchExceptions([&] {
    for (int64_t index = next_index_++; index < count; index = next_index_++) task(thread, index);
    return absl::OkStatus();
  });
  if (!status.ok()) next_index_ = count;
  return status;
}

}  // namespace fedflock
