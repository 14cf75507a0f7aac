#pragma once

#include <string>
#include <thread>
#include <variant>

#include "absl/synchronization/notification.h"
#include "common/mailbox.h"
#include "coordinator/runs/run_folder.h"

namespace fedflock {

// Writes one checkpoint on a thread of its own, which uses the folder's checkpoints until `Wait` or
// the writer's end. Dropped before `Commit`, it leaves nothing behind.
class CheckpointWriter {
 public:
  explicit CheckpointWriter(RunFolder& folder);
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;
  ~CheckpointWriter();

  // It waits only if the disk is far behind.
  void Add(std::string piece) { work_.Push(std::move(piece)); }
  // `progress` gives the round and the coordinator's own state.
  void Commit(pb::Checkpoint progress) { work_.Push(std::move(progress)); }

  // OK until the writing has failed.
  absl::Status failure() const { return done_.HasBeenNotified() ? outcome_ : absl::OkStatus(); }
  // After `Commit`.
  absl::Status Wait();

 private:
  absl::Status Write();

  RunFolder& folder_;
  Mailbox<std::variant<std::string, pb::Checkpoint>> work_;
  absl::Status outcome_;
  absl::Notification done_;
  std::jthread thread_;
};

}  // namespace fedflock
