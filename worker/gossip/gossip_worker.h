#pragma once

#include <memory>

#include "common/data/blob_store.h"
#include "worker/collective/collective.h"
#include "worker/gossip/model_rows.h"

namespace fedflock {

// One worker's part in a gossip run. Each worker plans all events by itself and computes those of
// its own nodes, so the coordinator sees neither events nor models.
class GossipWorker {
 public:
  // All of it must outlive the worker.
  struct Context {
    const pb::Command::Start& start;
    const Job& job;
    // Where the models are, and whose timeline shows the phases.
    Device& device;
    Device& clock;
    ThreadPool& pool;
    Collective& collective;
    const std::atomic<bool>& cancelled;
    // For what the user should be told of a round.
    std::vector<std::string>& notes;
  };

  // What it would like to keep on the device, for `MakeEngine`.
  static int64_t WantedBytes(const pb::Command::Start& start, const Job& job);

  // It adds to the engine's `info`, and does not yet talk to other workers.
  static absl::StatusOr<std::unique_ptr<GossipWorker>> Make(const Context& context,
                                                            PlannedEngine& engine,
                                                            const Weights& start,
                                                            const BlobStore& blobs);
  virtual ~GossipWorker() = default;

  // All workers make these calls together.
  virtual absl::StatusOr<pb::Report::GossipRound> RunRound(
      const pb::Command::GossipRound& round) = 0;
  // The nodes, the messages on their way, what the protocol keeps, and then all their models'
  // values. Rank 0 gathers what it writes. Reading involves no other worker.
  virtual absl::Status Archive(StateArchive& state) = 0;
  // Rank 0 stores the results, and the others return none.
  virtual absl::StatusOr<pb::Results> Export(const BlobStore& blobs, bool model_only) = 0;
};

}  // namespace fedflock
