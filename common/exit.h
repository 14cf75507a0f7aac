#pragma once

#include <functional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace fedflock {

// Text that quotes a user's files, made unable to break its line or drive the terminal.
std::string OneLine(std::string_view text);

// Prints `status` unless it is OK, and ends the process with 0, 2 for bad input, or else 1. It runs
// no destructors, since threads of gRPC and the metrics server are still alive.
[[noreturn]] void ExitWith(const absl::Status& status);

// The boundary at which a library's exception becomes a status. Running out of memory, on any
// device, is ResourceExhausted.
absl::Status CatchExceptions(absl::FunctionRef<absl::Status()> work);

// Makes SIGINT and SIGTERM end the process with status 130. Call it before any thread starts.
// Child processes inherit the two signals blocked.
void ExitOnInterrupt();

// Has `cleanup` run, on another thread, before an interrupt ends the process; a second interrupt
// does not wait for it. It returns lines to print, and replaces the last.
void SetInterruptCleanup(std::function<std::string()> cleanup);

}  // namespace fedflock
