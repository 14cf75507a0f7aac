#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/data/blob_store.h"
#include "common/status.h"
#include "proto/gossip.pb.h"

namespace fedflock {

// Node n is online from tick bounds[2 i] up to bounds[2 i + 1], for each i from offsets[n] up to
// offsets[n + 1]. A node's bounds ascend.
struct ChurnTrace {
  std::vector<int64_t> offsets;
  std::vector<int64_t> bounds;

  // The tick from which no node is online.
  int64_t End() const;

  absl::StatusOr<std::string> Put(const BlobStore& blobs) const;
  // Checks the above, and that the trace has `nodes` nodes.
  static absl::StatusOr<ChurnTrace> Load(const std::string& hash, int64_t nodes,
                                         const BlobStore& blobs);
};

// Which nodes are there at a tick.
class Churn {
 public:
  // Null where all are always there. `trace` is used only if `options` names one.
  static std::unique_ptr<Churn> Make(const pb::Churn& options, int64_t nodes, int64_t seed,
                                     ChurnTrace trace);
  virtual ~Churn() = default;

  // For any one node, `tick` must never fall.
  virtual bool IsPresent(int32_t node, int64_t tick) = 0;
  // The first later tick at which that changes, or `kNever`.
  virtual int64_t NextChange(int32_t node, int64_t tick) = 0;

  static constexpr int64_t kNever = INT64_MAX;
};

}  // namespace fedflock
