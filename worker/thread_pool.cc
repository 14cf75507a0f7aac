#include "worker/thread_pool.h"

#include <algorithm>
#include <utility>

#include "common/exit.h"
#include "common/shape.h"

namespace fedflock {
namespace {

// Waking a thread and waiting for it takes about half of this.
constexpr int64_t kNanosForThread = 60'000;
// Long enough to hide the contended counter, and short enough for threads to end together.
constexpr int64_t kNanosInRun = 10'000;

}  // namespace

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

absl::Status ThreadPool::ForEachOfCost(int64_t count, int64_t nanos, Task task, int max_threads) {
  const int64_t run = CeilDiv(kNanosInRun, std::max<int64_t>(nanos, 1));
  const int64_t threads = std::clamp<int64_t>(count * nanos / kNanosForThread, 1, max_threads);
  const auto do_run = [&](int thread, int64_t number) {
    for (int64_t index = number * run; index < std::min(count, (number + 1) * run); ++index)
      task(thread, index);
  };
  return ForEach(CeilDiv(count, run), do_run, static_cast<int>(threads));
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
