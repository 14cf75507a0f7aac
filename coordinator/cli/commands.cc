// The commands that need no service.
#include "coordinator/cli/commands.h"

#include <iostream>
#include <limits>
#include <nlohmann/json.hpp>

#include "common/experiment/experiment.h"
#include "common/worker_program.h"
#include "coordinator/cli/describe.h"
#include "coordinator/cli/follow.h"
#include "coordinator/cli/progress.h"
#include "coordinator/import/formats/examples.h"
#include "coordinator/import/import.h"

namespace fedflock {
namespace {

// Prepares the experiment while a local cluster starts, and hands both to `use`.
absl::Status WithLocalCluster(
    const Flags& flags, pb::RunOptions options,
    absl::FunctionRef<absl::Status(const PlannedRun&, CoordinatorServer&, const ServiceClient&)>
        use) {
  ASSIGN_OR_RETURN(const BlobStore blobs, BlobStore::OpenCache());
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(flags.cluster, blobs));
  options.set_max_workers(cluster->workers());
  ASSIGN_OR_RETURN(const PlannedRun run, PrepareRun(flags.experiment, options, blobs));
  ASSIGN_OR_RETURN(const auto client,
                   ServiceClient::Connect(cluster->server().credentials(), blobs));
  RETURN_IF_ERROR(cluster->WaitForWorkers());
  return cluster->Explain(use(run, cluster->server(), client));
}

// Prints how to reach the run, and serves until standard input ends: when the caller is done, or
// dead.
absl::Status HandOver(CoordinatorServer& server,
                      absl::FunctionRef<absl::StatusOr<pb::RunStatus>()> add) {
  ASSIGN_OR_RETURN(const pb::RunStatus added, add());
  ASSIGN_OR_RETURN(const auto run, server.queue().Find(added.run()));
  const Credentials credentials = server.credentials();
  std::cout << nlohmann::json{{"token", credentials.token},
                              {"address", credentials.address},
                              {"run", added.run()}}
            << '\n'
            << std::flush;
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  // A driven run ends a moment after its call does.
  run->WaitForEnd(run->desk() != nullptr ? absl::Seconds(5) : absl::ZeroDuration());
  return HasEnded(run->status()) ? OutcomeOf(run->status())
                                 : absl::CancelledError("the caller has left");
}

}  // namespace

std::string RunName(const Flags& flags) {
  return Printable(flags.name.empty() ? flags.experiment.file.stem().string() : flags.name);
}

absl::Status RunCommand(const Flags& flags) {
  if (!flags.out.empty() && !flags.resume) RETURN_IF_ERROR(CheckFree(flags.out));
  const auto use = [&](const PlannedRun& run, CoordinatorServer& server,
                       const ServiceClient& client) -> absl::Status {
    FollowOptions options{.out = flags.out,
                          .profile = flags.profile,
                          .banner = absl::StrCat("metrics at ", server.metrics_url(), "\n")};
    if (options.out.empty()) {
      ASSIGN_OR_RETURN(options.out, NewRunFolder(flags.experiment.file.stem().string()));
    }
    const auto add = [&] {
      pb::Submission named = run.submission;
      named.set_name(RunName(flags));
      return server.queue().Add(named, RunPlace{options.out, flags.resume});
    };
    return flags.controlled ? HandOver(server, add) : Follow(client, add, options);
  };
  return WithLocalCluster(flags, flags.run, use);
}

absl::Status DemoCommand(const Flags& flags) {
  Flags demo = flags;
  demo.experiment.file = InstallPrefix() / "share/fedflock/demo.yaml";
  demo.wait = true;
  if (demo.cluster.workers == 0) demo.cluster.workers = 2;
  return demo.credentials.empty() ? RunCommand(demo) : SubmitCommand(demo);
}

absl::Status CheckCommand(const Flags& flags) {
  pb::RunOptions options = flags.run;
  options.set_dry_run(true);
  const auto use = [](const PlannedRun& run, CoordinatorServer& server,
                      const ServiceClient& client) -> absl::Status {
    ASSIGN_OR_RETURN(const pb::RunStatus added, server.queue().Add(run.submission, RunPlace()));
    pb::RunEvent::Started started;
    ASSIGN_OR_RETURN(const pb::RunStatus ended,
                     client.Watch(added.run(), [&](const pb::RunEvent& event) {
                       if (event.has_started()) started = event.started();
                       return absl::OkStatus();
                     }));
    RETURN_IF_ERROR(OutcomeOf(ended));
    std::cout << DescribeStart(started) << DescribeData(run.store)
              << DescribePlan(run.model, started.engine());
    return absl::OkStatus();
  };
  return WithLocalCluster(flags, options, use);
}

absl::Status InspectCommand(const Flags& flags) {
  const ExperimentSource& source = flags.experiment;
  ASSIGN_OR_RETURN(const auto experiment, LoadExperiment(source.file, source.overrides));
  ASSIGN_OR_RETURN(const BlobStore blobs, BlobStore::OpenCache());
  ASSIGN_OR_RETURN(
      const ImportedData data,
      Prefixed(source.file.string(), ImportData(experiment.data(), experiment.seed(), blobs)));
  ASSIGN_OR_RETURN(const Store store, Store::Open(data.ref, blobs));
  std::cerr << data.warnings;
  std::cout << (flags.json ? InspectDataAsJson(experiment, data, store) : InspectData(data, store));
  return absl::OkStatus();
}

}  // namespace fedflock
