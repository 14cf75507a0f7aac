#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "common/files.h"
#include "common/sha256.h"
#include "common/status.h"

namespace fedflock {

// A folder of immutable files, each named by the SHA-256 of its bytes. Any number of threads and
// processes may share one.
class BlobStore {
 public:
  // Builds one blob from pieces. Dropped before `Commit`, it leaves nothing behind.
  class Writer {
   public:
    absl::Status Append(std::string_view bytes);
    // Returns the hash.
    absl::StatusOr<std::string> Commit();

   private:
    friend class BlobStore;
    Writer(fs::path folder, std::unique_ptr<PendingFile> file)
        : folder_(std::move(folder)), file_(std::move(file)) {}

    fs::path folder_;
    std::unique_ptr<PendingFile> file_;
    Sha256 hash_;
  };

  // Keeps its blobs in `root`/blobs, which it creates for the owner alone.
  static absl::StatusOr<BlobStore> Open(const fs::path& root);

  // The store in `CacheFolder()`, trimmed.
  static absl::StatusOr<BlobStore> OpenCache();

  // Removes a blob that no longer has its hash. It reads all of one that has not been noted as
  // whole.
  bool Contains(std::string_view hash) const;
  // Trusts the contents. Text that is no hash is not found, so a caller cannot name another file.
  absl::StatusOr<MappedFile> Map(std::string_view hash) const;
  absl::StatusOr<Writer> NewWriter() const;
  // Stores the concatenation of `pieces` and returns its hash.
  absl::StatusOr<std::string> Put(absl::Span<const std::string_view> pieces) const;

  // Removes the least recently used blobs until the rest fit in `max_bytes`. Blobs used in the last
  // hour stay, since a run may be about to open them.
  void Trim(int64_t max_bytes) const;

  const fs::path& root() const { return root_; }
  fs::path folder() const { return FolderIn(root_); }
  static fs::path FolderIn(const fs::path& root) { return root / "blobs"; }

 private:
  explicit BlobStore(fs::path root) : root_(std::move(root)) {}

  fs::path root_;
};

}  // namespace fedflock
