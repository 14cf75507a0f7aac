#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "common/status.h"

namespace fedflock {

namespace fs = std::filesystem;

// A whole file, mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  // A file that cannot be read is bad input.
  static absl::StatusOr<MappedFile> Open(const fs::path& path);

  std::string_view bytes() const { return {data_.get(), size_}; }

 private:
  std::shared_ptr<const char> data_;
  size_t size_ = 0;
};

// A file that appears under its name whole or not at all.
class PendingFile {
 public:
  static constexpr fs::perms kOwnerOnly = fs::perms::owner_read | fs::perms::owner_write;
  static constexpr fs::perms kOrdinary{0666};

  // `folder` must be on the file system of the final name. The umask applies to `permissions`.
  static absl::StatusOr<std::unique_ptr<PendingFile>> Create(const fs::path& folder,
                                                             fs::perms permissions = kOrdinary);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  // Removes those that dead processes left in `folder`, which must be the caller's alone.
  static void RemoveLeftovers(const fs::path& folder);

  absl::Status Append(std::string_view bytes);
  absl::Status Commit(const fs::path& path);

 private:
  PendingFile(int descriptor, fs::path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  fs::path path_;
};

absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes,
                                 fs::perms permissions = PendingFile::kOrdinary);

// Creates `path` and its parents. A folder that cannot be made is bad input.
absl::Status MakeFolder(const fs::path& path);
// The same, for its owner alone.
absl::Status MakePrivateFolder(const fs::path& path);

// Makes a file's contents, or a folder's names, outlast a loss of power.
absl::Status SyncToDisk(const fs::path& path);

// The error of a write that has just failed.
absl::Status CannotWrite(const fs::path& path);

// Keeps others out of a folder for as long as any copy of it, and its process, last.
class FolderLock {
 public:
  // A folder that is taken is bad input, and the message calls its user `holder`.
  static absl::StatusOr<FolderLock> Take(const fs::path& folder, std::string_view holder);

 private:
  std::shared_ptr<void> descriptor_;
};

// $FEDFLOCK_CACHE, or else fedflock/ in the user's cache folder. It may not exist yet.
fs::path CacheFolder();

}  // namespace fedflock
