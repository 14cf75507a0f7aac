#pragma once

#include <string>
#include <string_view>

#include "coordinator/cli/service_client.h"

namespace fedflock {

struct FollowOptions {
  // The run's folder on this machine, if it has one.
  fs::path out;
  // Whether the run's files must be copied there, as they are from a service.
  bool copies = false;
  // Where to write a trace, if anywhere.
  fs::path profile;
  // Shown when the run starts.
  std::string banner;
  // Prints each event as a line of JSON, in place of progress.
  bool json = false;
};

// Shows a run until it ends, and returns how it did. `find_run` may start the run: it is called
// once the options are known to be good.
absl::Status Follow(const ServiceClient& client,
                    absl::FunctionRef<absl::StatusOr<pb::RunStatus>()> find_run,
                    const FollowOptions& options);

// Makes a folder under runs/, named for `name` and the time.
absl::StatusOr<fs::path> NewRunFolder(std::string_view name);

}  // namespace fedflock
