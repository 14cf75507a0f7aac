#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "common/data/blob_store.h"
#include "common/status.h"
#include "proto/messages.pb.h"
#include "worker/collective/peer_network.h"
#include "worker/device/device.h"
#include "worker/thread_pool.h"

namespace fedflock {

// What lets another thread stop a run in the middle of a command.
struct RunControl {
  std::shared_ptr<PeerGroup> peers;
  std::atomic<bool> cancelled = false;

  void Cancel() {
    cancelled = true;
    peers->Abort();
  }
};

// All that a worker holds for one run.
class ActiveRun {
 public:
  // `blobs` must hold the run's data and weights; `device` and `pool` must outlive the result.
  static absl::StatusOr<std::unique_ptr<ActiveRun>> Start(const pb::Command::Start& start,
                                                          const BlobStore& blobs,
                                                          std::shared_ptr<RunControl> control,
                                                          Device& device, ThreadPool& pool);
  virtual ~ActiveRun() = default;

  virtual const pb::EngineInfo& info() const = 0;
  virtual absl::StatusOr<pb::Report::Round> RunRound(const pb::Command::Round& round) = 0;
  // Stores the global model, and returns its hash.
  virtual absl::StatusOr<std::string> Export(const BlobStore& blobs) const = 0;
};

}  // namespace fedflock
