#include <map>
#include <string>

#include "common/build_info.h"
#include "common/command_line.h"
#include "common/exit.h"
#include "common/sizes.h"
#include "common/spelling.h"
#include "common/worker_program.h"
#include "coordinator/cli/commands.h"

namespace fedflock {
namespace {

// LibTorch has 32 streams, and hands them out in turn.
constexpr int kMaxStreams = 32;
constexpr int kMaxStack = 65'536;

void AddSetFlag(CLI::App& command, Flags& flags) {
  command.add_option("--set", flags.experiment.overrides, "Override a key; may be repeated")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false)
      ->take_all();
}

void AddEngineFlags(CLI::App& command, Flags& flags) {
  static const std::map<std::string, pb::RunOptions::Engine> kEngines{
      {"auto", pb::RunOptions::AUTO},
      {"native", pb::RunOptions::NATIVE},
      {"torch", pb::RunOptions::TORCH}};
  command
      .add_option_function<std::string>(
          "--engine", [&](const std::string& name) { flags.run.set_engine(kEngines.at(name)); },
          "What trains the clients; auto is native where that can run the model")
      ->check(CLI::IsMember(kEngines));
  command
      .add_option_function<int>(
          "--stack", [&](int stack) { flags.run.set_stack(stack); },
          "Clients that train as one batched computation")
      ->check(CLI::Range(1, kMaxStack));
  command
      .add_option_function<int>(
          "--streams", [&](int streams) { flags.run.set_streams(streams); },
          "Streams that share those clients; by default 1, or what a trial finds fastest")
      ->check(CLI::Range(1, kMaxStreams));
  command
      .add_option_function<int>(
          "--max-clients-in-flight",
          [&](int clients) { flags.run.set_max_clients_in_flight(clients); },
          "The most clients that a worker trains at once")
      ->check(CLI::Range(1, INT32_MAX));
  command
      .add_option_function<std::string>(
          "--memory-limit",
          [&](const std::string& size) {
            const absl::StatusOr<int64_t> bytes = ParseBytes(size);
            if (!bytes.ok())
              throw CLI::ValidationError("--memory-limit", std::string(bytes.status().message()));
            flags.run.set_memory_limit(*bytes);
          },
          "Each worker's share of its device's memory, such as 8GB or 1.5GiB")
      ->type_name("SIZE");
}

void AddClusterFlags(CLI::App& command, Flags& flags) {
  command
      .add_option("--workers", flags.cluster.workers,
                  "Worker processes; by default one a device, but on a CPU two for `demo` and one "
                  "a core for `sweep`")
      ->check(CLI::Range(1, kMaxWorkers));
  command
      .add_option("--threads", flags.cluster.threads,
                  "Threads of each worker; by default they share the cores")
      ->check(CLI::Range(1, kMaxThreads));
  command
      .add_option("--device", flags.cluster.device, "auto, cpu, cuda, or a list such as cuda:0,2")
      ->capture_default_str();
}

CLI::Option* AddOutFlag(CLI::App& command, Flags& flags) {
  return command.add_option("--out", flags.out, "The folder for results; by default one in runs/")
      ->type_name("DIR");
}

CLI::Option* AddProfileFlag(CLI::App& command, Flags& flags) {
  return command
      .add_option("--profile", flags.profile, "Write a trace of all processes, for Perfetto")
      ->type_name("FILE");
}

void AddMaxWorkersFlag(CLI::App& command, Flags& flags, const char* help) {
  command
      .add_option_function<int>(
          "--max-workers", [&](int workers) { flags.run.set_max_workers(workers); }, help)
      ->check(CLI::Range(1, INT32_MAX));
}

void AddRunFlags(CLI::App& run, Flags& flags) {
  run.add_flag("--resume", flags.resume, "Go on with the run in --out, if there is one")
      ->needs(AddOutFlag(run, flags));
  AddProfileFlag(run, flags);
}

void AddSubmitFlags(CLI::App& submit, Flags& flags) {
  CLI::Option* wait =
      submit.add_flag("--wait", flags.wait, "Follow the run to its end, and copy its results");
  AddOutFlag(submit, flags)->needs(wait);
  AddProfileFlag(submit, flags)->needs(wait);
  AddMaxWorkersFlag(submit, flags,
                    "Leave the other workers to later runs; by default it takes all");
}

// For a command that runs on this machine unless it is given credentials.
void AddPlaceFlags(CLI::App& command, Flags& flags) {
  AddCoordinatorFlags(command, flags.coordinator, flags.credentials);
  CLI::Option* service = command.get_option("--credentials")->required(false);
  command.get_option("--coordinator")->needs(service);
  for (const char* local : {"--workers", "--threads", "--device", "--metrics"})
    command.get_option(local)->excludes(service);
}

void AddReportFlags(CLI::App& report, Flags& flags) {
  report.add_option("DIR", flags.folders, "The folders of runs or sweeps")->required()->take_all();
  report
      .add_option("--out", flags.out,
                  "By default report.html in the one folder, or comparison.html")
      ->type_name("FILE.html");
}

CLI::Option* AddAdvertiseFlag(CLI::App& command, Flags& flags) {
  return command
      .add_option("--advertise", flags.advertise,
                  "The address that others reach the coordinator by")
      ->type_name("HOST:PORT");
}

void AddServerFlags(CLI::App& coordinator, Flags& flags) {
  coordinator.add_option("--state", flags.state, "The folder for credentials, data and runs")
      ->type_name("DIR")
      ->required();
  coordinator
      .add_option("--listen", flags.listen, "Where to serve gRPC; with TLS unless on loopback")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  AddAdvertiseFlag(coordinator, flags);
  coordinator
      .add_option("--credentials", flags.credentials, "Where to keep them; by default in --state")
      ->type_name("FILE")
      ->envname(kCredentialsVariable);
  CLI::Option* certificates =
      coordinator
          .add_option("--tls-cert", flags.tls_certificates,
                      "Your own certificate and then its authorities', in PEM")
          ->type_name("FILE");
  certificates->needs(coordinator.add_option("--tls-key", flags.tls_key, "Its key")
                          ->type_name("FILE")
                          ->needs(certificates));
}

absl::Status Main(int argc, char** argv) {
  const std::string first = argc > 1 ? argv[1] : "";
  if (first == "worker" || first == "doctor") return BecomeWorkerProgram({argv + 1, argv + argc});
  ExitOnInterrupt();

  Flags flags;
  absl::Status (*chosen)(const Flags&) = nullptr;
  const auto add = [&](CLI::App& parent, const char* name, const char* help,
                       auto command) -> CLI::App& {
    return *parent.add_subcommand(name, help)->callback([&chosen, command] { chosen = command; });
  };
  CLI::App app("fedflock: a fast, repeatable simulator of federated and gossip learning",
               "fedflock");
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.require_subcommand(1);
  app.set_version_flag("--version", absl::StrCat("fedflock ", Version()));

  CLI::App& demo =
      add(app, "demo", "Train a small CNN on MNIST, here or on a coordinator", DemoCommand);
  CLI::App& run = add(app, "run", "Run an experiment on this machine", RunCommand);
  CLI::App& check = add(app, "check", "Validate an experiment and print its plan", CheckCommand);
  CLI::App& sweep =
      add(app, "sweep", "Run a grid of experiments, here or on a coordinator", SweepCommand);
  CLI::App& report = add(app, "report", "Plot and compare runs and sweeps", ReportCommand);
  app.add_subcommand("doctor", "Say what this build and machine can use");
  CLI::App& data =
      *app.add_subcommand("data", "Work with an experiment's data")->require_subcommand(1);
  CLI::App& inspect = add(data, "inspect", "Print the data's clients and sizes", InspectCommand);
  CLI::App& coordinator =
      add(app, "coordinator", "Serve workers and submissions", CoordinatorCommand);
  app.add_subcommand("worker", "Train clients for a coordinator");
  CLI::App& submit = add(app, "submit", "Queue an experiment on a coordinator", SubmitCommand);
  CLI::App& status = add(app, "status", "List a coordinator's runs", StatusCommand);
  CLI::App& watch = add(app, "watch", "Follow a run to its end", WatchCommand);
  CLI::App& cancel = add(app, "cancel", "End a run", CancelCommand);
  CLI::App& fetch = add(app, "fetch", "Copy a run's files", FetchCommand);
  CLI::App& credentials =
      add(app, "credentials", "Make a coordinator's secrets ahead of it", CredentialsCommand);
  CLI::App& health =
      add(app, "health", "Ask a coordinator or worker whether it is ready", HealthCommand);

  for (CLI::App* command : {&run, &check, &sweep, &inspect, &submit})
    command->add_option("EXPERIMENT", flags.experiment.file, "The experiment file")->required();
  for (CLI::App* command : {&demo, &run, &check, &sweep, &inspect, &submit})
    AddSetFlag(*command, flags);
  for (CLI::App* command : {&demo, &run, &check, &sweep}) AddClusterFlags(*command, flags);
  for (CLI::App* command : {&demo, &run, &check, &sweep, &submit}) AddEngineFlags(*command, flags);
  for (CLI::App* command : {&demo, &run, &sweep, &coordinator})
    AddMetricsFlag(*command, flags.cluster.metrics);
  for (CLI::App* command : {&demo, &sweep}) AddPlaceFlags(*command, flags);
  for (CLI::App* command : {&demo, &sweep, &fetch}) AddOutFlag(*command, flags);
  for (CLI::App* command : {&demo, &run, &submit})
    command->add_option("--name", flags.name, "What to call the run; by default, the file's name");
  for (CLI::App* command : {&demo, &run, &sweep, &submit})
    command->add_flag_callback(
        "--no-report", [&] { flags.run.set_no_report(true); }, "Write no report.html");
  for (CLI::App* command : {&demo, &run, &sweep, &submit, &report})
    command->add_flag_callback(
        "--tensorboard", [&] { flags.run.set_tensorboard(true); },
        "Also write TensorBoard's events, in each run's folder");
  for (CLI::App* command : {&submit, &status, &watch, &cancel, &fetch})
    AddCoordinatorFlags(*command, flags.coordinator, flags.credentials);
  for (CLI::App* command : {&inspect, &submit, &status, &watch, &cancel, &fetch})
    command->add_flag("--json", flags.json, "Print JSON");
  for (CLI::App* command : {&status, &watch, &cancel, &fetch}) {
    command->add_option("RUN", flags.run_number, "The number that `submit` printed")
        ->check(CLI::Range(1, INT32_MAX))
        ->required(command != &status);
  }
  // These are for the Python package, and left out of the help.
  run.add_flag("--controlled", flags.controlled)->group("");
  for (CLI::App* command : {&run, &submit})
    command->add_flag_callback("--driven", [&] { flags.run.set_driven(true); })->group("");
  AddRunFlags(run, flags);
  AddMaxWorkersFlag(sweep, flags, "For each run; by default the runs share the workers evenly");
  AddReportFlags(report, flags);
  AddServerFlags(coordinator, flags);
  AddSubmitFlags(submit, flags);
  credentials.add_option("--out", flags.out, "The folder for them")->type_name("DIR")->required();
  AddAdvertiseFlag(credentials, flags)->required();
  health.add_option("ADDRESS", flags.cluster.metrics, "Where it serves metrics, as HOST:PORT")
      ->required();

  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (!first.empty() && !first.starts_with('-') && !std::ranges::contains(names, first)) {
    return BadInput("unknown command `", first, "`; ", SuggestName(first, names));
  }
  ParseOrExit(app, argc, argv);
  flags.run.set_profile(!flags.profile.empty());
  return chosen != nullptr ? chosen(flags) : BadInput("expected the command first; see --help");
}

}  // namespace
}  // namespace fedflock

int main(int argc, char** argv) {
  fedflock::ExitWith(fedflock::CatchExceptions([&] { return fedflock::Main(argc, argv); }));
}
