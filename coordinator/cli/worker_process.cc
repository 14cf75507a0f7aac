#include "coordinator/cli/worker_process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/build_info.h"
#include "common/files.h"

namespace fedflock {
namespace {

// Loading CUDA from a cold network disk can take this long.
constexpr absl::Duration kProbeTimeout = absl::Minutes(5);

// Puts the program's path first in `arguments`, and returns them as C wants them.
std::vector<char*> CommandLine(std::vector<std::string>& arguments) {
  arguments.insert(arguments.begin(),
                   fs::canonical("/proc/self/exe").replace_filename("fedflock-worker"));
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  return pointers;
}

absl::Status CannotStart(const std::string& program, int error) {
  return absl::UnavailableError(
      absl::StrCat("cannot start ", program, ": ", std::generic_category().message(error)));
}

// Starts the worker program with `descriptor` as its descriptor `replaces`.
absl::StatusOr<pid_t> Spawn(std::vector<std::string> arguments, int descriptor, int replaces) {
  const std::vector<char*> command = CommandLine(arguments);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, descriptor, replaces);
  pid_t child = 0;
  const int error = posix_spawn(&child, command[0], &actions, nullptr, command.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return CannotStart(arguments[0], error);
  return child;
}

void Kill(pid_t child) {
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

}  // namespace

absl::Status BecomeWorkerProgram(std::vector<std::string> arguments) {
  const std::vector<char*> command = CommandLine(arguments);
  execv(command[0], command.data());
  return CannotStart(arguments[0], errno);
}

absl::StatusOr<int> CountGpus() {
  if (!BuiltWithCuda()) return 0;
  const int output = memfd_create("gpus", MFD_CLOEXEC);
  const absl::Cleanup closer = [output] { close(output); };
  ASSIGN_OR_RETURN(const pid_t child, Spawn({"count-gpus"}, output, STDOUT_FILENO));
  for (const absl::Time deadline = absl::Now() + kProbeTimeout;
       waitpid(child, nullptr, WNOHANG) == 0;) {
    if (absl::Now() > deadline) Kill(child);
    absl::SleepFor(absl::Milliseconds(5));
  }
  ASSIGN_OR_RETURN(const MappedFile text, MappedFile::Open(absl::StrCat("/proc/self/fd/", output)));
  int count = 0;
  if (absl::SimpleAtoi(text.bytes(), &count)) return count;
  return absl::UnavailableError("fedflock-worker could not count the GPUs; see `fedflock doctor`");
}

absl::StatusOr<pid_t> SpawnWorker(std::vector<std::string> arguments,
                                  std::string_view credentials) {
  const int secret = memfd_create("credentials", MFD_CLOEXEC);
  const absl::Cleanup closer = [secret] { close(secret); };
  if (write(secret, credentials.data(), credentials.size()) != std::ssize(credentials)) {
    return absl::ErrnoToStatus(errno, "cannot pass the credentials to a worker");
  }
  arguments.insert(arguments.end(),
                   {"--credentials", "/proc/self/fd/0", "--parent", absl::StrCat(getpid())});
  return Spawn(std::move(arguments), secret, STDIN_FILENO);
}

}  // namespace fedflock
