#include "coordinator/runs/checkpoints.h"

#include <algorithm>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace fedflock {
namespace {

// A manifest is a line with these words, the format's version and the SHA-256 of the rest, which is
// a `Checkpoint`.
constexpr std::string_view kMagic = "fedflock-checkpoint";
constexpr int kFormatVersion = 1;
constexpr std::string_view kManifestPrefix = "round-";

absl::Status Damaged(const fs::path& manifest, std::string_view what) {
  return absl::DataLossError(
      absl::StrCat("the checkpoint ", manifest.string(), " is damaged: ", what));
}

absl::StatusOr<pb::Checkpoint> ReadManifest(const fs::path& manifest) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(manifest));
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(file.bytes(), absl::MaxSplits('\n', 1));
  const std::vector<std::string_view> words = absl::StrSplit(parts.first, ' ');
  int version = 0;
  if (words.size() < 3 || words[0] != kMagic || !absl::SimpleAtoi(words[1], &version))
    return Damaged(manifest, "it has no header");
  if (version > kFormatVersion) {
    return BadInput(manifest.string(), ": expected a checkpoint of format version ", kFormatVersion,
                    ", found ", version, ", from a later fedflock");
  }
  pb::Checkpoint checkpoint;
  if (Sha256Hex(parts.second) != words[2] || !checkpoint.ParseFromString(parts.second))
    return Damaged(manifest, "it is cut off, or does not match its checksum");
  return checkpoint;
}

absl::StatusOr<pb::Checkpoint> ReadWhole(const fs::path& manifest) {
  ASSIGN_OR_RETURN(pb::Checkpoint checkpoint, ReadManifest(manifest));
  ASSIGN_OR_RETURN(const BlobStore pieces, BlobStore::Open(manifest.parent_path()));
  for (const std::string& hash : checkpoint.pieces()) {
    if (!pieces.Contains(hash))
      return Damaged(
          manifest,
          absl::StrCat("blobs/", hash, " is missing, cut off, or does not match its checksum"));
  }
  return checkpoint;
}

}  // namespace

std::vector<fs::path> Checkpoints::Manifests(const fs::path& folder) {
  std::vector<fs::path> manifests;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(kManifestPrefix))
      manifests.push_back(entry.path());
  }
  std::ranges::sort(manifests, std::greater());
  return manifests;
}

absl::StatusOr<std::vector<std::string>> Checkpoints::Load() {
  std::vector<std::string> warnings;
  absl::Status damage;
  latest_file_ = earlier_file_ = fs::path();
  for (const fs::path& manifest : Manifests(folder_)) {
    if (!empty()) {
      // It is only kept, so its pieces need no checking.
      earlier_ = ReadManifest(manifest).value_or(pb::Checkpoint());
      earlier_file_ = manifest;
      break;
    }
    absl::StatusOr<pb::Checkpoint> checkpoint = ReadWhole(manifest);
    if (checkpoint.ok()) {
      latest_ = *std::move(checkpoint);
      latest_file_ = manifest;
      continue;
    }
    if (!absl::IsDataLoss(checkpoint.status())) return checkpoint.status();
    damage.Update(checkpoint.status());
    warnings.push_back(
        absl::StrCat("warning: ", checkpoint.status().message(), "; using the one before"));
  }
  if (empty() && !damage.ok()) return BadInput(damage.message(), ", and no earlier one is whole");
  return warnings;
}

absl::StatusOr<std::string> Checkpoints::PutPiece(std::string_view bytes) const {
  ASSIGN_OR_RETURN(const BlobStore pieces, BlobStore::Open(folder_));
  return pieces.Put({bytes});
}

absl::StatusOr<std::string> Checkpoints::ReadPiece(const std::string& hash) const {
  ASSIGN_OR_RETURN(const BlobStore pieces, BlobStore::Open(folder_));
  ASSIGN_OR_RETURN(const MappedFile file, pieces.Map(hash));
  return std::string(file.bytes());
}

absl::Status Checkpoints::Commit(const pb::Checkpoint& checkpoint) {
  RETURN_IF_ERROR(BlobStore::Open(folder_).status());
  RETURN_IF_ERROR(SyncToDisk(BlobStore::FolderIn(folder_)));
  const std::string body = checkpoint.SerializeAsString();
  fs::path manifest = folder_ / absl::StrFormat("%s%09d", kManifestPrefix, checkpoint.round());
  RETURN_IF_ERROR(WriteFileAtomically(
      manifest, absl::StrCat(kMagic, " ", kFormatVersion, " ", Sha256Hex(body), "\n", body)));
  RETURN_IF_ERROR(SyncToDisk(folder_));
  earlier_ = std::exchange(latest_, checkpoint);
  earlier_file_ = std::exchange(latest_file_, std::move(manifest));
  Prune();
  return absl::OkStatus();
}

void Checkpoints::Prune() const {
  // What cannot be removed now will be at the next checkpoint.
  std::error_code ignored;
  std::set<fs::path> kept{latest_file_, earlier_file_};
  for (const pb::Checkpoint* checkpoint : {&latest_, &earlier_}) {
    for (const std::string& hash : checkpoint->pieces())
      kept.insert(BlobStore::FolderIn(folder_) / hash);
  }
  // Manifests go first, so that none is left without its pieces.
  for (const fs::path& manifest : Manifests(folder_)) {
    if (!kept.contains(manifest)) fs::remove(manifest, ignored);
  }
  for (const auto& entry : fs::directory_iterator(BlobStore::FolderIn(folder_), ignored)) {
    if (!kept.contains(entry.path())) fs::remove(entry.path(), ignored);
  }
}

}  // namespace fedflock
