#include "coordinator/cli/commands.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <iostream>

#include "common/experiment/experiment.h"
#include "coordinator/cli/describe.h"
#include "coordinator/cli/progress.h"
#include "coordinator/cli/run_folder.h"
#include "coordinator/cli/submit.h"
#include "coordinator/import/import.h"

namespace fedflock {
namespace {

absl::StatusOr<SubmitTarget> TargetOf(const Flags& flags) {
  if (!flags.out.empty()) RETURN_IF_ERROR(RunFolder::CheckFree(flags.out));
  return SubmitTarget{
      .out = flags.out, .name = flags.experiment.file.stem(), .profile = flags.profile};
}

// Prepares the experiment while a local cluster starts, and hands both to `use`.
absl::Status WithLocalCluster(
    const Flags& flags, pb::RunOptions options,
    absl::FunctionRef<absl::Status(const PreparedRun&, const BlobStore&, const CoordinatorServer&)>
        use) {
  options.set_impatient(true);
  ASSIGN_OR_RETURN(const BlobStore blobs, BlobStore::OpenCache());
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(flags.cluster, blobs));
  ASSIGN_OR_RETURN(const PreparedRun run, PrepareRun(flags.experiment, options, blobs));
  RETURN_IF_ERROR(cluster->WaitForWorkers());
  return cluster->Explain(use(run, blobs, cluster->server()));
}

// The lock lasts until the process ends.
absl::Status LockStateFolder(const fs::path& state) {
  const int folder = open(state.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(folder, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return absl::OkStatus();
  return BadInput("--state: ", state.string(), " is in use by another coordinator");
}

}  // namespace

absl::Status RunCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(SubmitTarget target, TargetOf(flags));
  return WithLocalCluster(
      flags, flags.run,
      [&](const PreparedRun& run, const BlobStore& blobs, const CoordinatorServer& server) {
        target.credentials = server.credentials();
        target.banner = absl::StrCat("metrics at ", server.metrics_url(), "\n");
        return SubmitAndWait(run, blobs, target);
      });
}

absl::Status CheckCommand(const Flags& flags) {
  pb::RunOptions options = flags.run;
  options.set_dry_run(true);
  return WithLocalCluster(
      flags, options,
      [](const PreparedRun& run, const BlobStore& blobs,
         const CoordinatorServer& server) -> absl::Status {
        ASSIGN_OR_RETURN(const auto started, Rehearse(run, blobs, server.credentials()));
        std::cout << DescribeStart(started, run.submission.experiment()) << DescribeData(run.store)
                  << DescribePlan(run.model, started.engine());
        return absl::OkStatus();
      });
}

absl::Status SubmitCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(SubmitTarget target, TargetOf(flags));
  ASSIGN_OR_RETURN(target.credentials, ReadCredentials(flags.credentials, flags.coordinator));
  ASSIGN_OR_RETURN(const BlobStore blobs, BlobStore::OpenCache());
  ASSIGN_OR_RETURN(const PreparedRun run, PrepareRun(flags.experiment, flags.run, blobs));
  // Now, and not after hours in the queue.
  if (!flags.out.empty()) RETURN_IF_ERROR(Prefixed("--out", MakeFolder(flags.out)));
  return SubmitAndWait(run, blobs, target);
}

absl::Status InspectCommand(const Flags& flags) {
  const ExperimentSource& source = flags.experiment;
  ASSIGN_OR_RETURN(const auto experiment, LoadExperiment(source.file, source.overrides));
  ASSIGN_OR_RETURN(const BlobStore blobs, BlobStore::OpenCache());
  ASSIGN_OR_RETURN(
      const ImportedData data,
      Prefixed(source.file.string(), ImportData(experiment.data(), experiment.seed(), blobs)));
  ASSIGN_OR_RETURN(const Store store, Store::Open(data.ref, blobs));
  std::cout << (flags.json ? DescribeDataAsJson(store) : DescribeData(store));
  return absl::OkStatus();
}

absl::Status CoordinatorCommand(const Flags& flags) {
  ASSIGN_OR_RETURN(const BlobStore blobs, Prefixed("--state", BlobStore::Open(flags.state)));
  RETURN_IF_ERROR(LockStateFolder(flags.state));
  ServerOptions options{.listen = flags.listen, .metrics = flags.cluster.metrics};
  // The token outlives a restart, so that the copies which workers hold stay good.
  const fs::path file = flags.state / "credentials";
  if (fs::exists(file)) {
    ASSIGN_OR_RETURN(const Credentials earlier, ReadCredentials(file));
    options.token = earlier.token;
  }
  ASSIGN_OR_RETURN(const auto server, CoordinatorServer::Start(options, blobs));
  std::cerr << absl::StrCat("listening on ", server->address().ToString(), "\nmetrics at ",
                            server->metrics_url(), "\n");
  if (!server->address().IsLoopback()) {
    std::cerr << "warning: traffic is not encrypted; use this address on a trusted network only\n";
  }
  RETURN_IF_ERROR(
      WriteFileAtomically(file, server->credentials().ToJson(), PendingFile::kOwnerOnly));
  while (true) {
    blobs.Trim();
    absl::SleepFor(absl::Hours(1));
  }
}

}  // namespace fedflock
