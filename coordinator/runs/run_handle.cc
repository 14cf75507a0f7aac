#include "coordinator/runs/run_handle.h"

#include "absl/time/clock.h"

namespace fedflock {
namespace {

constexpr size_t kMaxUnclaimed = 256;
constexpr size_t kMaxBehind = 65'536;

}  // namespace

pb::RunStatus Ended(pb::RunStatus status, const absl::Status& outcome) {
  status.set_state(absl::IsCancelled(outcome) ? pb::RunStatus::cancelled : pb::RunStatus::failed);
  if (outcome.ok()) status.set_state(pb::RunStatus::done);
  status.set_workers(0);
  status.set_code(static_cast<int>(outcome.code()));
  status.set_detail(outcome.message());
  return status;
}

absl::Status OutcomeOf(const pb::RunStatus& ended) {
  return {static_cast<absl::StatusCode>(ended.code()), ended.detail()};
}

pb::RunStatus RunHandle::status() const {
  const absl::MutexLock lock(mutex_);
  return status_;
}

void RunHandle::Emit(const pb::RunEvent& event) {
  const absl::MutexLock lock(mutex_);
  if (event.has_started()) {
    last_start_ = event;
    status_.set_state(pb::RunStatus::running);
    status_.set_round(std::max(status_.round(), event.started().rounds_done()));
    status_.set_workers(event.started().workers_size());
    if (!status_.detail().starts_with(kWaitingForPeers)) status_.clear_detail();
  }
  if (event.has_round()) {
    status_.set_round(event.round().round());
    status_.clear_detail();
  }
  if (event.has_ended()) status_ = event.ended();
  if (unclaimed_ != nullptr && unclaimed_->size() >= kMaxUnclaimed) unclaimed_ = nullptr;
  std::erase_if(feeds_, [&](const std::weak_ptr<Feed>& weak) {
    const std::shared_ptr<Feed> feed = weak.lock();
    if (feed != nullptr && (!event.has_round() || feed->size() < kMaxBehind)) feed->Push(event);
    return feed == nullptr;
  });
}

void RunHandle::Tell(std::string_view news) {
  pb::RunEvent event;
  event.set_news(news);
  Emit(event);
}

void RunHandle::Wait(std::string_view reason) {
  {
    const absl::MutexLock lock(mutex_);
    if (status_.detail() == reason) return;
    status_.set_detail(reason);
    status_.set_workers(0);
  }
  Tell(reason);
}

void RunHandle::End(const pb::RunStatus& status) {
  pb::RunEvent event;
  *event.mutable_ended() = status;
  Emit(event);
  if (desk_ != nullptr) desk_->Close(OutcomeOf(status));
  ended_.Notify();
}

std::shared_ptr<RunHandle::Feed> RunHandle::Watch() {
  const absl::MutexLock lock(mutex_);
  if (unclaimed_ != nullptr) return std::exchange(unclaimed_, nullptr);
  auto feed = std::make_shared<Feed>();
  feeds_.push_back(feed);
  if (last_start_) feed->Push(*last_start_);
  pb::RunEvent event;
  if (!status_.detail().empty()) event.set_news(status_.detail());
  if (HasEnded(status_)) *event.mutable_ended() = status_;
  if (event.kind_case() != pb::RunEvent::KIND_NOT_SET) feed->Push(event);
  return feed;
}

void RunHandle::Suspend() {
  const absl::MutexLock lock(mutex_);
  if (!suspended_at_) suspended_at_ = absl::Now();
}

bool RunHandle::SuspendedFor(absl::Duration time) const {
  const absl::MutexLock lock(mutex_);
  return suspended_at_ && (time == absl::ZeroDuration() || absl::Now() - *suspended_at_ >= time);
}

}  // namespace fedflock
