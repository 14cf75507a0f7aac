#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <string>

#include "common/command_line.h"
#include "common/device_names.h"
#include "common/exit.h"
#include "common/host.h"
#include "common/rpc/address.h"
#include "common/rpc/metrics_server.h"
#include "worker/cuda/cuda.h"
#include "worker/device/cpu.h"
#include "worker/devices.h"
#include "worker/session.h"

namespace fedflock {
namespace {

struct WorkerFlags {
  std::string coordinator;
  std::filesystem::path credentials;
  std::string device = "auto";
  int threads = UsableCores();
  std::string metrics{kAnyLoopbackPort};
  // The `fedflock run` that started this worker, if one did.
  pid_t parent = 0;
};

absl::Status Work(const WorkerFlags& flags) {
  if (flags.parent == 0) {
    ExitOnInterrupt();
  } else if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != flags.parent) {
    return absl::UnavailableError("the process that started this worker has ended");
  }
  ASSIGN_OR_RETURN(const auto devices, ResolveDevices(flags.device, CountGpus));
  if (devices.size() > 1) {
    return BadInput("--device ", flags.device, ": expected one device for a worker, found ",
                    devices.size(), "; start a worker for each, as with `--device ", devices[0],
                    "`");
  }
  const auto read_credentials = [&] {
    return ReadCredentials(flags.credentials, flags.coordinator);
  };
  ASSIGN_OR_RETURN(const Credentials credentials, read_credentials());
  WorkerMetrics metrics;
  ASSIGN_OR_RETURN(const std::string url,
                   Prefixed("--metrics", ServeMetrics(flags.metrics, metrics.registry())));
  if (flags.parent == 0) {
    std::cerr << absl::StrCat("worker on ", devices[0], " for ", credentials.address,
                              "\nmetrics at ", url, "\n");
  }
  const std::unique_ptr<Device> device = OpenDevice(devices[0]);
  ThreadPool pool(devices[0] == "cpu" ? flags.threads : 1, PrepareComputeThread);
  return ServeCoordinator(read_credentials, *device, pool, metrics, /*quiet=*/flags.parent != 0);
}

absl::Status Main(int argc, char** argv) {
  WorkerFlags flags;
  CLI::App app("The part of fedflock that trains. `fedflock` starts it.", "fedflock");
  app.require_subcommand(1);
  CLI::App& worker = *app.add_subcommand("worker", "Train clients for a coordinator");
  AddCoordinatorFlags(worker, flags.coordinator, flags.credentials);
  worker.add_option("--device", flags.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  worker.add_option("--threads", flags.threads, "By default, the usable cores")
      ->check(CLI::Range(1, kMaxThreads));
  AddMetricsFlag(worker, flags.metrics);
  worker.add_option("--parent", flags.parent)->group("");
  const CLI::App& doctor = *app.add_subcommand("doctor", "Say what this build and machine can use");
  app.add_subcommand("count-gpus")->group("");
  ParseOrExit(app, argc, argv);

  PrepareProcess();
  if (worker.parsed()) return Work(flags);
  std::cout << (doctor.parsed() ? DescribeMachine() : absl::StrCat(CountGpus()));
  return absl::OkStatus();
}

}  // namespace
}  // namespace fedflock

int main(int argc, char** argv) {
  fedflock::ExitWith(fedflock::CatchExceptions([&] { return fedflock::Main(argc, argv); }));
}
