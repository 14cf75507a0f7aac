#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "common/data/blob_store.h"
#include "common/status.h"
#include "proto/messages.pb.h"
#include "worker/collective/peer_network.h"
#include "worker/device/device.h"
#include "worker/state_archive.h"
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
  // Where `start` names a state, `Archive` must read it next.
  static absl::StatusOr<std::unique_ptr<ActiveRun>> Start(const pb::Command::Start& start,
                                                          const BlobStore& blobs,
                                                          std::shared_ptr<RunControl> control,
                                                          Device& device, ThreadPool& pool);
  virtual ~ActiveRun() = default;

  virtual const pb::EngineInfo& info() const = 0;
  virtual int clients_in_flight() const = 0;
  virtual absl::Status RunRound(const pb::Command& command, pb::Report& report) = 0;
  // Between rounds, on all ranks. Rank 0 writes the state, and every rank reads it.
  virtual absl::Status Archive(StateArchive& archive) = 0;
  // All ranks call it. Rank 0 stores the results, and the others return none.
  virtual absl::StatusOr<pb::Results> Export(const BlobStore& blobs, bool model_only) = 0;
};

}  // namespace fedflock
