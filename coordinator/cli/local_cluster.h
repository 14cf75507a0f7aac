#pragma once

#include <memory>
#include <string>

#include "common/data/blob_store.h"
#include "common/status.h"
#include "coordinator/cli/worker_keeper.h"
#include "coordinator/server.h"

namespace fedflock {

struct ClusterOptions {
  // 0 is one for each device, or on a CPU, one for each of `runs` that a core can take.
  int workers = 0;
  // For each worker. 0 shares out the usable cores.
  int threads = 0;
  std::string device = "auto";
  std::string metrics{kAnyLoopbackPort};
  int64_t runs = 1;
};

// A coordinator in this process, and workers as its children. An interrupt suspends its runs.
class LocalCluster {
 public:
  // Returns while the workers are still starting, so that data can be read meanwhile.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(const ClusterOptions& options,
                                                             const BlobStore& blobs);
  LocalCluster() = default;
  LocalCluster(const LocalCluster&) = delete;
  LocalCluster& operator=(const LocalCluster&) = delete;
  ~LocalCluster();

  absl::Status WaitForWorkers();
  // `outcome`, with what became of the workers if that is its cause.
  absl::Status Explain(const absl::Status& outcome);

  CoordinatorServer& server() { return *server_; }
  int workers() const { return static_cast<int>(workers_); }

 private:
  // The workers end first, or they would report the coordinator's loss.
  std::unique_ptr<CoordinatorServer> server_;
  std::unique_ptr<WorkerKeeper> keeper_;
  size_t workers_ = 0;
};

}  // namespace fedflock
