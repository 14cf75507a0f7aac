#include "coordinator/run_group.h"

#include <algorithm>

#include "absl/random/random.h"
#include "common/protocol.h"

namespace fedflock {
namespace {

// A failure is returned only after this long. Workers run ahead, so reports on earlier rounds may
// still come; and a worker that lost a peer may say so before that peer's own fate is known.
constexpr absl::Duration kGrace = absl::Milliseconds(200);

// Bounds the memory of a checkpoint that comes faster than the disk takes it.
constexpr size_t kInboxReports = 32;

}  // namespace

RunGroup::RunGroup(WorkerGroup workers)
    : attempt_(absl::Uniform<int64_t>(absl::BitGen(), 1, INT64_MAX)),
      workers_(std::move(workers)),
      inbox_(std::make_shared<WorkerLink::Inbox>(kInboxReports + 8 * workers_.size())),
      received_(workers_.size()) {
  for (const auto& worker : workers_) worker->DeliverTo(inbox_);
}

RunGroup::~RunGroup() {
  inbox_->Close(absl::CancelledError("the attempt has ended"));
  pb::Command command;
  command.mutable_end();
  SendToAll(command);
}

std::vector<int> RunGroup::threads() const {
  std::vector<int> threads;
  threads.reserve(size());
  for (const auto& worker : workers_) threads.push_back(worker->info().threads());
  return threads;
}

void RunGroup::Send(size_t rank, pb::Command command) {
  command.set_attempt(attempt_);
  workers_[rank]->Send(command);
}

void RunGroup::SendToAll(const pb::Command& command) {
  for (size_t rank = 0; rank < size(); ++rank) Send(rank, command);
}

absl::StatusOr<pb::Report> RunGroup::Receive(size_t rank, absl::FunctionRef<bool()> stop) {
  const absl::Time patience = absl::Now() + kRoundTimeout;
  while (received_[rank].empty()) {
    if (stop()) return absl::CancelledError("the run was cancelled");
    const absl::Time now = absl::Now();
    if (now >= deadline_) return failure_;
    if (now > patience) {
      return absl::DeadlineExceededError(absl::StrCat("worker ", rank, " did not report within ",
                                                      absl::FormatDuration(kRoundTimeout)));
    }
    if (auto delivery = inbox_->Pop(std::min(kStopPoll, deadline_ - now)); delivery.ok())
      File(*std::move(delivery));
  }
  pb::Report report = std::move(received_[rank].front());
  received_[rank].pop_front();
  ++reports_taken_;
  return report;
}

void RunGroup::File(WorkerLink::Delivery delivery) {
  if (delivery.report.ok() && delivery.report->attempt() != attempt_) return;
  const auto member =
      std::ranges::find(workers_, delivery.worker, &std::shared_ptr<WorkerLink>::get);
  const int64_t rank = member - workers_.begin();
  absl::Status status = delivery.report.status();
  if (status.ok() && delivery.report->has_failure()) {
    const pb::Report::Failure& failure = delivery.report->failure();
    status = {static_cast<absl::StatusCode>(failure.code()), failure.message()};
  }
  if (status.ok()) return received_[rank].push_back(*std::move(delivery.report));
  // Bad input is the same on every worker.
  if (!absl::IsInvalidArgument(status))
    status = Prefixed(absl::StrCat("worker ", rank, " on ", (*member)->info().device()), status);
  // A lost peer is only an effect, so any cause that comes later takes its place.
  const bool is_cause = !delivery.report.ok() || !absl::IsUnavailable(status);
  if (failure_.ok() || (absl::IsUnavailable(failure_) && is_cause)) failure_ = status;
  deadline_ = std::min(deadline_, absl::Now() + kGrace);
}

}  // namespace fedflock
