#pragma once

#include <string>

#include "common/status.h"
#include "coordinator/cli/local_cluster.h"
#include "coordinator/cli/prepare.h"

namespace fedflock {

// The command line, parsed. Each command reads the part that it offers.
struct Flags {
  ExperimentSource experiment;
  pb::RunOptions run;
  ClusterOptions cluster;
  fs::path out;
  fs::path profile;
  bool json = false;
  bool resume = false;
  // Whether another program follows the run, as the Python package does.
  bool controlled = false;
  std::vector<fs::path> folders;
  // For a coordinator.
  fs::path state;
  std::string listen = "127.0.0.1:7470";
  std::string advertise;
  fs::path tls_certificates;
  fs::path tls_key;
  // For reaching one.
  std::string coordinator;
  fs::path credentials;
  std::string name;
  bool wait = false;
  int64_t run_number = 0;
};

// What `status`, the dashboards and the report call the run.
std::string RunName(const Flags& flags);

absl::Status RunCommand(const Flags& flags);
absl::Status CheckCommand(const Flags& flags);
absl::Status InspectCommand(const Flags& flags);
absl::Status SweepCommand(const Flags& flags);
absl::Status ReportCommand(const Flags& flags);
absl::Status DemoCommand(const Flags& flags);

absl::Status SubmitCommand(const Flags& flags);
absl::Status StatusCommand(const Flags& flags);
absl::Status WatchCommand(const Flags& flags);
absl::Status CancelCommand(const Flags& flags);
absl::Status FetchCommand(const Flags& flags);
absl::Status HealthCommand(const Flags& flags);
absl::Status CredentialsCommand(const Flags& flags);
// Returns only on failure.
absl::Status CoordinatorCommand(const Flags& flags);

}  // namespace fedflock
