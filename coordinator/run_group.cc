#include "coordinator/run_group.h"

#include <algorithm>

#include "common/protocol.h"

namespace fedflock {
namespace {

// Workers run ahead, so one may fail before another's reports on earlier rounds have come. Those
// get this long, so that the rounds are not lost.
constexpr absl::Duration kGrace = absl::Seconds(1);

}  // namespace

RunGroup::RunGroup(int64_t run, WorkerGroup workers, WorkerPool& pool,
                   std::function<bool()> cancelled)
    : run_(run),
      workers_(std::move(workers)),
      pool_(pool),
      cancelled_(std::move(cancelled)),
      received_(workers_.size()) {}

RunGroup::~RunGroup() {
  pb::Command command;
  command.mutable_end();
  for (size_t rank = 0; rank < size(); ++rank) Send(rank, command);
}

void RunGroup::Send(size_t rank, pb::Command command) {
  command.set_run(run_);
  workers_[rank]->Send(command);
}

absl::StatusOr<pb::Report> RunGroup::Receive(size_t rank, pb::Report::KindCase expected) {
  const absl::Time deadline = absl::Now() + kRoundTimeout;
  while (received_[rank].empty()) {
    if (cancelled_()) return absl::CancelledError("the run was cancelled");
    if (absl::Now() > failed_at_ + kGrace) return failure_;
    if (absl::Now() > deadline) {
      return absl::DeadlineExceededError(absl::StrCat("worker ", rank, " did not report within ",
                                                      absl::FormatDuration(kRoundTimeout)));
    }
    auto delivery = pool_.inbox().Pop(kCancelPoll);
    if (!delivery.ok()) continue;
    const bool awaited = delivery->worker == workers_[rank];
    const absl::Status status = File(*std::move(delivery));
    if (status.ok()) continue;
    failure_.Update(status);
    failed_at_ = std::min(failed_at_, absl::Now());
    if (awaited) return failure_;
  }
  pb::Report report = std::move(received_[rank].front());
  received_[rank].pop_front();
  if (report.kind_case() == expected) return report;
  return absl::InternalError(absl::StrCat("worker ", rank, " sent a report out of turn"));
}

absl::Status RunGroup::File(WorkerPool::Delivery delivery) {
  const auto member = std::ranges::find(workers_, delivery.worker);
  if (member == workers_.end() || (delivery.report.ok() && delivery.report->run() != run_)) {
    return absl::OkStatus();
  }
  const int64_t rank = member - workers_.begin();
  absl::Status status = delivery.report.status();
  if (status.ok() && delivery.report->has_failure()) {
    const pb::Report::Failure& failure = delivery.report->failure();
    status = {static_cast<absl::StatusCode>(failure.code()), failure.message()};
  }
  if (status.ok()) received_[rank].push_back(*std::move(delivery.report));
  // Bad input is the same on every worker.
  if (status.ok() || absl::IsInvalidArgument(status)) return status;
  return Prefixed(absl::StrCat("worker ", rank, " on ", (*member)->info().device()), status);
}

}  // namespace fedflock
