#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace fedflock {

// A fixed set of threads, of which the one that made the pool is number 0.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int thread, int64_t index)>;

  // `prepare` runs once on each thread, this one included.
  explicit ThreadPool(int threads, const std::function<void()>& prepare = [] {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(helpers_.size()) + 1; }

  // Runs `task` for each index below `count`, handing them out in order to at most `max_threads`
  // threads, the lowest-numbered. An exception stops the rest and becomes the result. Only thread 0
  // may call it.
  absl::Status ForEach(int64_t count, Task task, int max_threads = INT32_MAX);

  // The same for tasks of roughly `nanos` each. Short ones are handed out in runs, and to no more
  // threads than are worth waking.
  absl::Status ForEachOfCost(int64_t count, int64_t nanos, Task task, int max_threads = INT32_MAX);

 private:
  void Help(int thread);
  absl::Status Drain(int thread, Task task, int64_t count);

  std::atomic<int64_t> next_index_ = 0;
  absl::Mutex mutex_;
  // Null while there is no work left to start.
  const Task* task_ ABSL_GUARDED_BY(mutex_) = nullptr;
  int64_t count_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t invited_ ABSL_GUARDED_BY(mutex_) = 0;
  int busy_helpers_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> helpers_;
};

}  // namespace fedflock
