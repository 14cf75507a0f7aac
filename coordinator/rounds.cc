#include "coordinator/rounds.h"

#include "absl/time/clock.h"
#include "coordinator/stopping.h"

namespace fedflock {

pb::RunEvent::Started SendStart(const RunContext& run, int64_t id) {
  pb::RunEvent::Started started;
  started.set_start_nanos(absl::ToUnixNanos(absl::Now()));
  started.set_rounds_done(run.progress.round());
  started.set_rounds(run.experiment().rounds());
  started.set_precision(pb::Experiment::Precision_Name(run.experiment().precision()));
  pb::Command command;
  pb::Command::Start& start = *command.mutable_start();
  *start.mutable_submission() = run.submission;
  *start.mutable_model() = run.model;
  start.set_run(id);
  *start.mutable_state_pieces() = run.progress.pieces();
  if (HasBestModel(run.experiment(), run.progress)) start.mutable_state_pieces()->RemoveLast();
  for (const auto& worker : run.group.workers()) {
    start.add_peers(worker->peer_address());
    start.add_certificates(worker->info().certificate());
    start.add_devices(worker->info().device_identity());
    start.add_threads(worker->info().threads());
    *started.add_workers() = worker->info();
  }
  for (size_t rank = 0; rank < run.group.size(); ++rank) {
    start.set_rank(static_cast<int>(rank));
    run.group.Send(rank, command);
  }
  return started;
}

absl::StatusOr<pb::EngineInfo> EngineOf(absl::Span<const pb::Report> reports) {
  // Each engine lays the weights out in its own way.
  for (const pb::Report& report : reports) {
    if (report.ready().name() != reports[0].ready().name())
      return BadInput(
          "only some of the workers' GPUs can run the native engine: use `--engine torch`");
  }
  return reports[0].ready();
}

}  // namespace fedflock
