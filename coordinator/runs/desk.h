#pragma once

#include <atomic>
#include <optional>

#include "common/mailbox.h"
#include "proto/runs.pb.h"

namespace fedflock {

// Where a driven run and its one caller meet. A request stays until it is answered, so an attempt
// that loses a worker leaves it for the next.
class Desk {
 public:
  // The first four are the caller's. False if the desk already has or had one.
  bool Claim() { return !claimed_.exchange(true); }
  void Ask(pb::DriveRequest request) { requests_.Push(std::move(request)); }
  // DeadlineExceeded while there is none, and the run's failure once it has ended.
  absl::StatusOr<pb::DriveReply> Reply(absl::Duration timeout) { return replies_.Pop(timeout); }
  void Leave() { requests_.Close(absl::CancelledError("the caller has left")); }

  bool claimed() const { return claimed_; }
  // For the run's thread. DeadlineExceeded while there is none, and Cancelled once the caller has
  // left.
  absl::StatusOr<const pb::DriveRequest*> Current(absl::Duration timeout) {
    if (!current_) {
      ASSIGN_OR_RETURN(current_, requests_.Pop(timeout));
    }
    return &*current_;
  }
  void Answer(pb::DriveReply reply) {
    current_.reset();
    replies_.Push(std::move(reply));
  }
  void Close(const absl::Status& outcome) {
    replies_.Close(outcome.ok() ? absl::CancelledError("the run has ended") : outcome);
  }

 private:
  std::atomic<bool> claimed_ = false;
  Mailbox<pb::DriveRequest> requests_;
  Mailbox<pb::DriveReply> replies_;
  std::optional<pb::DriveRequest> current_;
};

}  // namespace fedflock
