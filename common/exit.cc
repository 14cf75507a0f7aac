#include "common/exit.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace fedflock {
namespace {

// Whoever ends the process holds this, so that an interrupt is not also reported as a failure.
constinit absl::Mutex exit_mutex(absl::kConstInit);

std::function<std::string()>& Cleanup() ABSL_EXCLUSIVE_LOCKS_REQUIRED(exit_mutex) {
  static absl::NoDestructor<std::function<std::string()>> cleanup;
  return *cleanup;
}

}  // namespace

std::string OneLine(std::string_view text) {
  return absl::StrReplaceAll(text, {{"\n", " "}, {"\r", " "}, {"\x1b", "\\e"}});
}

void ExitWith(const absl::Status& status) {
  const absl::MutexLock lock(exit_mutex);
  if (status.ok() && std::cout.flush()) std::_Exit(0);
  if (status.ok()) {
    std::cerr << "error: cannot write to standard output\n";
    std::_Exit(1);
  }
  std::cerr << absl::StrCat("error: ", OneLine(status.message()), "\n");
  std::_Exit(absl::IsInvalidArgument(status) ? 2 : 1);
}

absl::Status CatchExceptions(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    // LibTorch appends a stack trace.
    const std::string_view what = error.what();
    const std::string_view message = what.substr(0, what.find("\nException raised from"));
    // The words of LibTorch's allocators for the CPU and for CUDA, and of cuBLAS and cuDNN.
    for (const std::string_view sign :
         {"can't allocate memory", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED"}) {
      if (absl::StrContains(message, sign)) return absl::ResourceExhaustedError(message);
    }
    return absl::InternalError(message);
  }
}

void ExitOnInterrupt() {
  // A write past a limit on file size then fails as one to a full disk does, with a message.
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    int received = 0;
    sigwait(&signals, &received);
    const auto leave = [](std::string_view news) {
      std::cerr << absl::StrCat(isatty(STDERR_FILENO) != 0 ? "\n" : "", news, "interrupted\n");
      std::_Exit(130);
    };
    std::thread([leave] {
      const absl::MutexLock lock(exit_mutex);
      leave(Cleanup() ? Cleanup()() : "");
    }).detach();
    // A signal to a process group and its copy from a launcher are one interrupt.
    const absl::Time second = absl::Now() + absl::Milliseconds(200);
    do {
      sigwait(&signals, &received);
    } while (absl::Now() < second);
    leave("");
  }).detach();
}

void SetInterruptCleanup(std::function<std::string()> cleanup) {
  const absl::MutexLock lock(exit_mutex);
  Cleanup() = std::move(cleanup);
}

}  // namespace fedflock
