#include "coordinator/cli/local_cluster.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/device_names.h"
#include "common/host.h"

namespace fedflock {
namespace {

constexpr absl::Duration kStartTimeout = absl::Minutes(5);
constexpr absl::Duration kPoll = absl::Milliseconds(50);

}  // namespace

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const ClusterOptions& options,
                                                                  const BlobStore& blobs) {
  ASSIGN_OR_RETURN(const auto devices, ResolveDevices(options.device, CountGpus));
  auto cluster = std::make_unique<LocalCluster>();
  ASSIGN_OR_RETURN(cluster->server_, CoordinatorServer::Start({.metrics = options.metrics}, blobs));
  const int workers = options.workers > 0 ? options.workers : static_cast<int>(devices.size());
  const int threads = options.threads > 0 ? options.threads : std::max(1, UsableCores() / workers);
  cluster->workers_ = workers;
  for (int i = 0; i < workers; ++i) {
    RETURN_IF_ERROR(cluster->processes_.Start(
        {"worker", "--device", devices[i % devices.size()], "--threads", absl::StrCat(threads)},
        cluster->server_->credentials().ToJson()));
  }
  return cluster;
}

absl::Status LocalCluster::WaitForWorkers() {
  const absl::Time deadline = absl::Now() + kStartTimeout;
  while (!server_->WaitForWorkers(workers_, kPoll)) {
    RETURN_IF_ERROR(processes_.CheckAlive());
    if (absl::Now() > deadline) {
      return absl::DeadlineExceededError(
          absl::StrCat("the workers did not start within ", absl::FormatDuration(kStartTimeout)));
    }
  }
  return absl::OkStatus();
}

absl::Status LocalCluster::Explain(const absl::Status& failure) {
  if (!absl::IsUnavailable(failure)) return failure;
  // A dying process closes its connections a moment before it can be waited for.
  absl::SleepFor(kPoll);
  const absl::Status alive = processes_.CheckAlive();
  if (alive.ok()) return failure;
  return absl::UnavailableError(absl::StrCat(failure.message(), " (", alive.message(), ")"));
}

}  // namespace fedflock
