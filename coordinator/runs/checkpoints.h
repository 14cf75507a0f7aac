#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/data/blob_store.h"
#include "proto/checkpoint.pb.h"

namespace fedflock {

// A run's checkpoint folder: a manifest for the latest checkpoint and for the one before, and the
// pieces of their states as blobs. For one thread at a time.
class Checkpoints {
 public:
  explicit Checkpoints(fs::path folder) : folder_(std::move(folder)) {}

  // The manifests' files, the latest first.
  static std::vector<fs::path> Manifests(const fs::path& folder);

  // Finds the latest checkpoint that is whole, and returns a warning for each later one. It fails
  // if there are some and none is whole.
  absl::StatusOr<std::vector<std::string>> Load();
  bool empty() const { return latest_file_.empty(); }
  // While it is empty, that of round 0.
  const pb::Checkpoint& latest() const { return latest_; }

  // Returns the hash.
  absl::StatusOr<std::string> PutPiece(std::string_view bytes) const;
  absl::StatusOr<std::string> ReadPiece(const std::string& hash) const;
  // Makes `checkpoint`, whose pieces are there, the latest. A failure leaves the earlier ones.
  absl::Status Commit(const pb::Checkpoint& checkpoint);
  // Removes the pieces of a checkpoint that was not committed, and the manifests that are not kept.
  void Prune() const;

 private:
  const fs::path folder_;
  pb::Checkpoint latest_;
  pb::Checkpoint earlier_;
  fs::path latest_file_;
  fs::path earlier_file_;
};

}  // namespace fedflock
