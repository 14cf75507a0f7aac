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
  // For a coordinator.
  fs::path state;
  std::string listen = "127.0.0.1:7470";
  fs::path tls_certificates;
  fs::path tls_key;
  // For reaching one.
  std::string coordinator;
  fs::path credentials;
  std::string name;
  bool wait = false;
  int64_t run_number = 0;
};

absl::Status RunCommand(const Flags& flags);
absl::Status CheckCommand(const Flags& flags);
absl::Status InspectCommand(const Flags& flags);
absl::Status SweepCommand(const Flags& flags);

absl::Status SubmitCommand(const Flags& flags);
absl::Status StatusCommand(const Flags& flags);
absl::Status WatchCommand(const Flags& flags);
absl::Status CancelCommand(const Flags& flags);
absl::Status FetchCommand(const Flags& flags);
// Returns only on failure.
absl::Status CoordinatorCommand(const Flags& flags);

}  // namespace fedflock
