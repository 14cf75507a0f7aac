#pragma once

#include <sys/types.h>

#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "coordinator/server.h"

namespace fedflock {

// Keeps a child process of fedflock-worker attached to `server` for each of `commands`, replacing
// those that die or freeze. They end with this object, or when this process dies. Thread-safe.
class WorkerKeeper {
 public:
  WorkerKeeper(const std::vector<std::vector<std::string>>& commands, CoordinatorServer& server);
  WorkerKeeper(const WorkerKeeper&) = delete;
  WorkerKeeper& operator=(const WorkerKeeper&) = delete;
  ~WorkerKeeper() { Stop(); }

  // Returns once the children are gone. Only one thread may call it.
  void Stop();

  // Set once a worker cannot be started; the server's runs are then cancelled.
  absl::Status failure() const;
  // How the last child to end did, if any has.
  std::string last_end() const;

 private:
  struct Child {
    std::vector<std::string> command;
    // 0 while there is none.
    pid_t id = 0;
    bool has_attached = false;
    // When it was last attached, or else was started.
    absl::Time seen;
    int false_starts = 0;
  };

  void Keep();
  absl::Status Tend(Child& child, bool attached);
  absl::Status Ended(Child& child, int wait_status);

  CoordinatorServer& server_;
  // For the thread, to which Linux also ties them.
  std::vector<Child> children_;
  absl::Notification stop_;
  mutable absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::string last_end_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace fedflock
