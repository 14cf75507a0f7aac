#pragma once

#include <deque>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/status.h"

namespace fedflock {

// A queue between threads that can be closed with a reason.
template <typename T>
class Mailbox {
 public:
  explicit Mailbox(size_t capacity) : capacity_(capacity) {}
  Mailbox() = default;

  // Does nothing once closed. While it is full it waits, so whoever stops taking must close it.
  void Push(T item) {
    const absl::MutexLock lock(mutex_, absl::Condition(this, &Mailbox::HasRoom));
    if (closed_.ok()) items_.push_back(std::move(item));
  }

  // The first reason stands. Items that were pushed before can still be taken.
  void Close(absl::Status reason) {
    const absl::MutexLock lock(mutex_);
    closed_.Update(std::move(reason));
  }

  // The oldest item, or else the reason for closing, or else DeadlineExceeded.
  absl::StatusOr<T> Pop(absl::Duration timeout) {
    const absl::MutexLock lock(mutex_);
    if (!mutex_.AwaitWithTimeout(absl::Condition(this, &Mailbox::Ready), timeout)) {
      return absl::DeadlineExceededError(
          absl::StrCat("nothing came in ", absl::FormatDuration(timeout)));
    }
    if (items_.empty()) return closed_;
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  size_t size() const {
    const absl::MutexLock lock(mutex_);
    return items_.size();
  }

 private:
  bool HasRoom() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return items_.size() < capacity_ || !closed_.ok();
  }
  bool Ready() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !items_.empty() || !closed_.ok(); }

  const size_t capacity_ = SIZE_MAX;
  mutable absl::Mutex mutex_;
  std::deque<T> items_ ABSL_GUARDED_BY(mutex_);
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
