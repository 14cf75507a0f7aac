#include "common/data/blob_store.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/sizes.h"

namespace fedflock {

absl::Status BlobStore::Writer::Append(std::string_view bytes) {
  hash_.Update(bytes);
  return file_->Append(bytes);
}

absl::StatusOr<std::string> BlobStore::Writer::Commit() {
  std::string hash = hash_.Finish();
  RETURN_IF_ERROR(file_->Commit(folder_ / hash));
  return hash;
}

absl::StatusOr<BlobStore> BlobStore::Open(const fs::path& root) {
  BlobStore store(root);
  RETURN_IF_ERROR(MakePrivateFolder(store.folder()));
  return store;
}

absl::StatusOr<BlobStore> BlobStore::OpenCache() {
  auto store = Open(CacheFolder());
  if (!store.ok())
    return BadInput(store.status().message(), "; set FEDFLOCK_CACHE to another folder");
  ASSIGN_OR_RETURN(const int64_t limit, CacheLimit());
  store->Trim(limit);
  return store;
}

bool BlobStore::Contains(std::string_view hash) const {
  const absl::StatusOr<MappedFile> file = Map(hash);
  if (!file.ok()) return false;
  if (Sha256Hex(file->bytes()) == hash) return true;
  std::error_code ignored;
  fs::remove(folder() / hash, ignored);
  return false;
}

absl::StatusOr<MappedFile> BlobStore::Map(std::string_view hash) const {
  if (hash.size() == 64 && std::ranges::all_of(hash, absl::ascii_isxdigit)) {
    // The modification time doubles as the time of last use.
    std::error_code error;
    fs::last_write_time(folder() / hash, fs::file_time_type::clock::now(), error);
    if (!error) return MappedFile::Open(folder() / hash);
  }
  return absl::NotFoundError(absl::StrCat("no blob has the hash ", hash));
}

absl::StatusOr<BlobStore::Writer> BlobStore::NewWriter() const {
  ASSIGN_OR_RETURN(auto file, PendingFile::Create(folder()));
  return Writer(folder(), std::move(file));
}

absl::StatusOr<std::string> BlobStore::Put(absl::Span<const std::string_view> pieces) const {
  Sha256 digest;
  for (const std::string_view piece : pieces) digest.Update(piece);
  std::string hash = digest.Finish();
  if (Contains(hash)) return hash;
  ASSIGN_OR_RETURN(auto file, PendingFile::Create(folder()));
  for (const std::string_view piece : pieces) RETURN_IF_ERROR(file->Append(piece));
  RETURN_IF_ERROR(file->Commit(folder() / hash));
  return hash;
}

void BlobStore::Trim(int64_t max_bytes) const {
  // Errors mean that another process trimmed the file first.
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> blobs;
  for (const auto& entry : fs::directory_iterator(folder(), ignored)) {
    blobs.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(blobs, std::greater());
  const auto recent = fs::file_time_type::clock::now() - std::chrono::hours(1);
  int64_t total = 0;
  for (const auto& [used, path] : blobs) {
    total += std::max<int64_t>(0, static_cast<int64_t>(fs::file_size(path, ignored)));
    if (total > max_bytes && used < recent) fs::remove(path, ignored);
  }
}

}  // namespace fedflock
