// Abseil comes ready built, so ThreadSanitizer cannot see its locks. These definitions take the
// place of the library's, for gRPC too: each tells the sanitizer, and calls the real one.
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

// NOLINTBEGIN(readability-identifier-naming): the sanitizer's runtime defines them.
extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);
// NOLINTEND(readability-identifier-naming)

namespace {

// The library's function with the name of the one that calls this.
[[gnu::noinline]] void* Replaced() {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  return dlsym(RTLD_NEXT, caller.dli_sname);
}

// The library may evaluate any waiter's condition, under a lock that the sanitizer thinks is free.
template <typename Result, typename... Arguments>
Result Call(void* function, Arguments... arguments) {
  struct Unwatched {
    Unwatched() { AnnotateIgnoreReadsBegin(__FILE__, __LINE__); }
    ~Unwatched() { AnnotateIgnoreReadsEnd(__FILE__, __LINE__); }
  } const unwatched;
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

bool Acquired(void* lock, bool result) {
  __tsan_acquire(lock);
  return result;
}

using absl::synchronization_internal::KernelTimeout;

}  // namespace

void absl::Mutex::lock() {
  static void* const kReal = Replaced();
  Call<void>(kReal, this);
  __tsan_acquire(this);
}

void absl::Mutex::unlock() {
  static void* const kReal = Replaced();
  __tsan_release(this);
  Call<void>(kReal, this);
}

bool absl::Mutex::try_lock() {
  static void* const kReal = Replaced();
  return Call<bool>(kReal, this) && Acquired(this, true);
}

bool absl::Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  static void* const kReal = Replaced();
  __tsan_release(this);
  return Acquired(this, Call<bool>(kReal, this, &cond, t));
}

bool absl::Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  static void* const kReal = Replaced();
  return Acquired(this, Call<bool>(kReal, this, &cond, t, write));
}

bool absl::CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  static void* const kReal = Replaced();
  __tsan_release(mutex);
  return Acquired(mutex, Call<bool>(kReal, this, mutex, t));
}

void absl::Notification::Notify() {
  static void* const kReal = Replaced();
  __tsan_release(&notified_yet_);
  Call<void>(kReal, this);
}

bool absl::Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  static void* const kReal = Replaced();
  return Call<bool>(kReal, this, timeout) && HasBeenNotified();
}
