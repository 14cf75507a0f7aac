#pragma once

#include <string>

#include "common/rpc/credentials.h"
#include "common/status.h"
#include "coordinator/cli/prepare.h"

namespace fedflock {

struct SubmitTarget {
  Credentials credentials;
  // Empty for a new folder under runs/, named for `name`.
  fs::path out;
  std::string name;
  // Where to write a trace, if anywhere.
  fs::path profile;
  // Printed once the run has started.
  std::string banner;
};

// Sends `run` and its blobs to a coordinator, shows its progress and writes its folder.
absl::Status SubmitAndWait(const PreparedRun& run, const BlobStore& blobs,
                           const SubmitTarget& target);

// Has the workers prepare for `run`, which must be a dry run, and returns what they say.
absl::StatusOr<pb::RunEvent::Started> Rehearse(const PreparedRun& run, const BlobStore& blobs,
                                               const Credentials& credentials);

}  // namespace fedflock
