#include "coordinator/cli/submit.h"

#include <iostream>
#include <optional>

#include "common/rpc/coordinator_client.h"
#include "coordinator/cli/progress.h"
#include "coordinator/cli/run_folder.h"
#include "coordinator/cli/trace_file.h"

namespace fedflock {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Seconds(10);

// Calls `handle` for each event of the run. If that fails, the run is cancelled.
absl::Status Follow(const CoordinatorClient& client, const pb::Submission& submission,
                    absl::FunctionRef<absl::Status(const pb::RunEvent&)> handle) {
  for (const std::string& hash : BlobsOf(submission)) RETURN_IF_ERROR(client.Upload(hash));
  const auto call = NewCall(client.token(), absl::InfiniteDuration());
  const auto events = client.stub().Run(call.get(), submission);
  absl::Status status;
  for (pb::RunEvent event; events->Read(&event);) {
    if (status.ok()) status = handle(event);
    if (!status.ok()) call->TryCancel();
  }
  const bool handled = status.ok();
  status.Update(FromGrpc(events->Finish()));
  // Only the transport's own errors come without the coordinator's last word.
  if (absl::IsUnavailable(status) && !call->GetServerTrailingMetadata().contains(kAnsweredKey) &&
      handled) {
    return Prefixed("lost the coordinator at " + client.address().ToString(), status);
  }
  return status;
}

// Turns a run's events into its folder and what the user sees.
class Recorder {
 public:
  Recorder(const PreparedRun& run, const CoordinatorClient& client, const SubmitTarget& target)
      : run_(run), client_(client), target_(target) {}

  absl::Status Handle(const pb::RunEvent& event) {
    if (event.has_started()) return Start(event.started());
    if (event.has_waiting()) {
      std::cerr << event.waiting() << "\n";
      return absl::OkStatus();
    }
    if (!folder_ || !progress_)
      return absl::InternalError("the coordinator sent an event out of turn");
    if (event.has_round()) {
      last_round_ = event.round();
      if (trace_) RETURN_IF_ERROR(trace_->AddRound(last_round_));
      RETURN_IF_ERROR(folder_->AddRound(last_round_));
      progress_->Update(last_round_);
      return absl::OkStatus();
    }
    progress_.reset();
    for (const std::string& hash : BlobsOf(event.finished().results()))
      RETURN_IF_ERROR(client_.Download(hash));
    RETURN_IF_ERROR(folder_->Finish(event.finished(), client_.blobs()));
    if (trace_) RETURN_IF_ERROR(trace_->Finish());
    std::cout << "After round " << last_round_.round() << ": " << DescribeScore(last_round_)
              << "\nResults are in " << folder_->path().string() << "\n";
    return absl::OkStatus();
  }

 private:
  absl::Status Start(const pb::RunEvent::Started& started) {
    const pb::Experiment& experiment = run_.submission.experiment();
    // The trace may lie in the run's folder.
    if (!target_.out.empty()) RETURN_IF_ERROR(Prefixed("--out", MakeFolder(target_.out)));
    if (!target_.profile.empty()) {
      ASSIGN_OR_RETURN(trace_, TraceFile::Create(target_.profile, started));
    }
    ASSIGN_OR_RETURN(folder_, RunFolder::Create(target_.out, target_.name, run_, started));
    std::cerr << DescribeStart(started, experiment) << target_.banner;
    progress_.emplace(experiment.rounds());
    return absl::OkStatus();
  }

  const PreparedRun& run_;
  const CoordinatorClient& client_;
  const SubmitTarget& target_;
  std::optional<RunFolder> folder_;
  std::optional<TraceFile> trace_;
  std::optional<Progress> progress_;
  pb::RoundMetrics last_round_;
};

}  // namespace

absl::Status SubmitAndWait(const PreparedRun& run, const BlobStore& blobs,
                           const SubmitTarget& target) {
  ASSIGN_OR_RETURN(const auto client,
                   CoordinatorClient::Connect(target.credentials, blobs, kConnectTimeout));
  Recorder recorder(run, client, target);
  return Follow(client, run.submission,
                [&](const pb::RunEvent& event) { return recorder.Handle(event); });
}

absl::StatusOr<pb::RunEvent::Started> Rehearse(const PreparedRun& run, const BlobStore& blobs,
                                               const Credentials& credentials) {
  ASSIGN_OR_RETURN(const auto client,
                   CoordinatorClient::Connect(credentials, blobs, kConnectTimeout));
  pb::RunEvent::Started started;
  RETURN_IF_ERROR(Follow(client, run.submission, [&](const pb::RunEvent& event) {
    if (event.has_started()) started = event.started();
    return absl::OkStatus();
  }));
  return started;
}

}  // namespace fedflock
