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
  // For a coordinator.
  fs::path state;
  std::string listen = "127.0.0.1:7470";
  // For reaching one.
  std::string coordinator;
  fs::path credentials;
};

absl::Status RunCommand(const Flags& flags);
absl::Status CheckCommand(const Flags& flags);
absl::Status SubmitCommand(const Flags& flags);
absl::Status InspectCommand(const Flags& flags);
// Returns only on failure.
absl::Status CoordinatorCommand(const Flags& flags);

}  // namespace fedflock
