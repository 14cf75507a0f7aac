#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/status.h"

namespace fedflock {

// Replaces this process with fedflock-worker. It returns only on failure.
absl::Status BecomeWorkerProgram(std::vector<std::string> arguments);

// Asks fedflock-worker, since this program links no CUDA.
absl::StatusOr<int> CountGpus();

// Child processes of fedflock-worker, which end with this object, on an interrupt, or when this
// process dies. Create them on the main thread: Linux ties a child to the thread that made it.
class WorkerProcesses {
 public:
  WorkerProcesses();
  WorkerProcesses(const WorkerProcesses&) = delete;
  WorkerProcesses& operator=(const WorkerProcesses&) = delete;
  ~WorkerProcesses();

  // The child reads `credentials` from memory, so the secret reaches no disk or command line.
  absl::Status Start(std::vector<std::string> arguments, std::string_view credentials);

  // An error that says how, if a child has ended.
  absl::Status CheckAlive();

 private:
  void KillAll();

  absl::Mutex mutex_;
  std::vector<pid_t> children_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
