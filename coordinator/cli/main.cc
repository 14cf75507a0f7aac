#include <charconv>
#include <cmath>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "common/build_info.h"
#include "common/command_line.h"
#include "common/exit.h"
#include "common/spelling.h"
#include "coordinator/cli/commands.h"

namespace fedflock {
namespace {

constexpr int kMaxWorkers = 256;
// LibTorch has 32 streams, and hands them out in turn.
constexpr int kMaxStreams = 32;
constexpr int kMaxStack = 65'536;

// Decimal and binary units both mean what they say.
int64_t ParseBytes(const std::string& text) {
  std::map<std::string, double> units{{"", 1}, {"b", 1}};
  double power = 0;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "b"] = std::pow(1000, ++power);
    units[prefix + "i"] = units[prefix + "ib"] = std::pow(1024, power);
  }
  double number = 0;
  const char* end = text.data() + text.size();
  const std::string_view rest(std::from_chars(text.data(), end, number).ptr, end);
  const double bytes = number * units[absl::AsciiStrToLower(absl::StripAsciiWhitespace(rest))];
  if (!(bytes >= 1 && bytes < 1e18)) {
    throw CLI::ValidationError("--memory-limit",
                               "expected a size such as 8GB, found `" + text + "`");
  }
  return std::llround(bytes);
}

void AddExperimentFlags(CLI::App& command, Flags& flags) {
  command.add_option("EXPERIMENT", flags.experiment.file, "The experiment file")->required();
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
          "What trains the clients; auto is native on a CPU")
      ->check(CLI::IsMember(kEngines));
  command
      .add_option_function<int>(
          "--stack", [&](int stack) { flags.run.set_stack(stack); },
          "Clients that the torch engine trains as one batched computation")
      ->check(CLI::Range(1, kMaxStack));
  command
      .add_option_function<int>(
          "--streams", [&](int streams) { flags.run.set_streams(streams); },
          "Streams that share those clients; by default, what a trial finds fastest")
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
          [&](const std::string& size) { flags.run.set_memory_limit(ParseBytes(size)); },
          "Each worker's share of its device's memory, such as 8GB or 1.5GiB")
      ->type_name("SIZE");
}

void AddClusterFlags(CLI::App& command, Flags& flags) {
  command
      .add_option("--workers", flags.cluster.workers, "Worker processes; by default one a device")
      ->check(CLI::Range(1, kMaxWorkers));
  command
      .add_option("--threads", flags.cluster.threads,
                  "Threads of each worker; by default they share the cores")
      ->check(CLI::Range(1, kMaxThreads));
  command
      .add_option("--device", flags.cluster.device, "auto, cpu, cuda, or a list such as cuda:0,2")
      ->capture_default_str();
}

void AddOutputFlags(CLI::App& command, Flags& flags) {
  command.add_option("--out", flags.out, "The folder for results; by default a new one in runs/")
      ->type_name("DIR");
  command.add_option("--profile", flags.profile, "Write a trace of all processes, for Perfetto")
      ->type_name("FILE");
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
  CLI::App app("fedflock: a fast, repeatable simulator of federated learning", "fedflock");
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.require_subcommand(1);
  app.set_version_flag("--version", absl::StrCat("fedflock ", Version()));

  CLI::App& run = add(app, "run", "Run an experiment on this machine", RunCommand);
  CLI::App& check = add(app, "check", "Validate an experiment and print its plan", CheckCommand);
  app.add_subcommand("doctor", "Say what this build and machine can use");
  CLI::App& data =
      *app.add_subcommand("data", "Work with an experiment's data")->require_subcommand(1);
  CLI::App& inspect = add(data, "inspect", "Print the data's clients and sizes", InspectCommand);
  CLI::App& coordinator =
      add(app, "coordinator", "Serve workers and submissions", CoordinatorCommand);
  app.add_subcommand("worker", "Train clients for a coordinator");
  CLI::App& submit = add(app, "submit", "Run an experiment on a coordinator", SubmitCommand);

  for (CLI::App* command : {&run, &check, &inspect, &submit}) AddExperimentFlags(*command, flags);
  for (CLI::App* command : {&run, &submit}) AddOutputFlags(*command, flags);
  for (CLI::App* command : {&run, &check}) AddClusterFlags(*command, flags);
  for (CLI::App* command : {&run, &check, &submit}) AddEngineFlags(*command, flags);
  inspect.add_flag("--json", flags.json, "Print JSON");
  coordinator.add_option("--state", flags.state, "The folder for credentials and data")
      ->type_name("DIR")
      ->required();
  coordinator.add_option("--listen", flags.listen, "Where to serve gRPC")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  for (CLI::App* command : {&run, &coordinator}) AddMetricsFlag(*command, flags.cluster.metrics);
  AddCoordinatorFlags(submit, flags.coordinator, flags.credentials);
  submit.add_flag("--wait", "Follow the run to its end; it stops if this command does")->required();

  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (!first.empty() && !first.starts_with('-') && std::ranges::count(names, first) == 0) {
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
