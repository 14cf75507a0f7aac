#pragma once

#include <memory>
#include <string>

#include "common/data/blob_store.h"
#include "common/status.h"
#include "coordinator/cli/worker_process.h"
#include "coordinator/server.h"

namespace fedflock {

struct ClusterOptions {
  // 0 is one for each device.
  int workers = 0;
  // For each worker. 0 shares out the usable cores.
  int threads = 0;
  std::string device = "auto";
  std::string metrics{kAnyLoopbackPort};
};

// A coordinator in this process, and workers as its children.
class LocalCluster {
 public:
  // Returns while the workers are still starting, so that data can be read meanwhile.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(const ClusterOptions& options,
                                                             const BlobStore& blobs);

  absl::Status WaitForWorkers();
  // `failure`, with how a worker ended if one has.
  absl::Status Explain(const absl::Status& failure);

  const CoordinatorServer& server() const { return *server_; }

 private:
  // The workers end first, or they would report the coordinator's loss.
  std::unique_ptr<CoordinatorServer> server_;
  WorkerProcesses processes_;
  size_t workers_ = 0;
};

}  // namespace fedflock
