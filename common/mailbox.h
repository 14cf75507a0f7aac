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
  // Does nothing once closed.
  void Push(T item) {
    const absl::MutexLock lock(mutex_);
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

 private:
  bool Ready() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !items_.empty() || !closed_.ok(); }

  absl::Mutex mutex_;
  std::deque<T> items_ ABSL_GUARDED_BY(mutex_);
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
