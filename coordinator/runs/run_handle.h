#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "common/mailbox.h"
#include "coordinator/runs/desk.h"
#include "coordinator/runs/run_place.h"
#include "proto/runs.pb.h"

namespace fedflock {

// Workers can start and still not reach each other, so this reason stands until a round is done.
inline constexpr std::string_view kWaitingForPeers = "waiting for the workers to reach each other";

inline bool HasEnded(const pb::RunStatus& status) { return status.state() >= pb::RunStatus::done; }
// `status` once the run has ended with `outcome`, and the reverse.
pb::RunStatus Ended(pb::RunStatus status, const absl::Status& outcome);
absl::Status OutcomeOf(const pb::RunStatus& ended);

// What a run's thread shares with those who watch and steer it. Thread-safe.
class RunHandle {
 public:
  using Feed = Mailbox<pb::RunEvent>;

  RunHandle(pb::RunStatus status, RunPlace place, bool driven = false)
      : id_(status.run()),
        place_(std::move(place)),
        desk_(driven ? std::make_unique<Desk>() : nullptr),
        status_(std::move(status)) {}

  int64_t id() const { return id_; }
  const RunPlace& place() const { return place_; }
  pb::RunStatus status() const;
  // Null unless the run is driven.
  Desk* desk() const { return desk_.get(); }

  void Emit(const pb::RunEvent& event);
  void Tell(std::string_view news);
  // Tells why the run waits, unless that is known.
  void Wait(std::string_view reason);
  void End(const pb::RunStatus& status);

  // The events from now on, after those that bring a watcher up to date. The first watcher gets all
  // the early ones. One that falls far behind misses rounds.
  std::shared_ptr<Feed> Watch();
  bool WaitForEnd(absl::Duration timeout) const {
    return ended_.WaitForNotificationWithTimeout(timeout);
  }

  // Each asks the run to stop: at once and for good, or at a checkpoint.
  void Cancel() { cancelled_ = true; }
  void Suspend();
  bool cancelled() const { return cancelled_; }
  bool suspended() const { return SuspendedFor(absl::ZeroDuration()); }
  bool SuspendedFor(absl::Duration time) const;

 private:
  const int64_t id_;
  const RunPlace place_;
  const std::unique_ptr<Desk> desk_;
  std::atomic<bool> cancelled_ = false;
  absl::Notification ended_;
  mutable absl::Mutex mutex_;
  pb::RunStatus status_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> suspended_at_ ABSL_GUARDED_BY(mutex_);
  // For the first watcher. Null once it has come, or if it has not come soon.
  std::shared_ptr<Feed> unclaimed_ ABSL_GUARDED_BY(mutex_) = std::make_shared<Feed>();
  std::vector<std::weak_ptr<Feed>> feeds_ ABSL_GUARDED_BY(mutex_){unclaimed_};
  std::optional<pb::RunEvent> last_start_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
