#include "common/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/random/random.h"

namespace fedflock {
namespace {

std::string LastError() { return std::generic_category().message(errno); }

constexpr std::string_view kPendingPrefix = ".pending-";

}  // namespace

absl::Status CannotWrite(const fs::path& path) {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write ", path.string(), ": ", LastError()));
}

absl::StatusOr<MappedFile> MappedFile::Open(const fs::path& path) {
  // O_NONBLOCK, or opening a pipe would wait for its writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return BadInput("cannot read ", path.string(), ": ", LastError());
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat info{};
  if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
    return BadInput("cannot read ", path.string(), ": expected a file, found a folder or device");
  }
  MappedFile file;
  file.size_ = info.st_size;
  if (file.size_ == 0) return file;
  void* address = mmap(nullptr, file.size_, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) return BadInput("cannot map ", path.string(), ": ", LastError());
  file.data_.reset(static_cast<const char*>(address),
                   [address, size = file.size_](const char*) { munmap(address, size); });
  return file;
}

absl::StatusOr<std::unique_ptr<PendingFile>> PendingFile::Create(const fs::path& folder,
                                                                 fs::perms permissions) {
  fs::path path = folder / absl::StrCat(kPendingPrefix, absl::Uniform<uint64_t>(absl::BitGen()));
  const int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, static_cast<mode_t>(permissions));
  if (descriptor < 0) return CannotWrite(folder);
  return std::unique_ptr<PendingFile>(new PendingFile(descriptor, std::move(path)));
}

PendingFile::~PendingFile() {
  close(descriptor_);
  if (!path_.empty()) unlink(path_.c_str());
}

void PendingFile::RemoveLeftovers(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(kPendingPrefix))
      fs::remove(entry.path(), ignored);
  }
}

absl::Status PendingFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) return CannotWrite(path_.parent_path());
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status PendingFile::Commit(const fs::path& path) {
  if (fsync(descriptor_) != 0 || rename(path_.c_str(), path.c_str()) != 0) return CannotWrite(path);
  path_.clear();
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const fs::path& path, std::string_view bytes,
                                 fs::perms permissions) {
  ASSIGN_OR_RETURN(auto file, PendingFile::Create(path.parent_path(), permissions));
  RETURN_IF_ERROR(file->Append(bytes));
  return file->Commit(path);
}

absl::Status MakeFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) return BadInput("cannot create the folder ", path.string(), ": ", error.message());
  return absl::OkStatus();
}

absl::Status MakePrivateFolder(const fs::path& path) {
  RETURN_IF_ERROR(MakeFolder(path));
  std::error_code error;
  fs::permissions(path, fs::perms::owner_all, error);
  if (error) return BadInput("cannot use ", path.string(), ": ", error.message());
  return absl::OkStatus();
}

absl::Status SyncToDisk(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return CannotWrite(path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  // Some file systems cannot sync a folder.
  return fsync(descriptor) == 0 || errno == EINVAL ? absl::OkStatus() : CannotWrite(path);
}

absl::StatusOr<FolderLock> FolderLock::Take(const fs::path& folder, std::string_view holder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return BadInput("cannot open ", folder.string(), ": ", LastError());
  FolderLock lock;
  lock.descriptor_ = std::shared_ptr<void>(nullptr, [descriptor](void*) { close(descriptor); });
  // A file system without locks is used without one.
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return lock;
  return BadInput(folder.string(), " is in use by ", holder);
}

fs::path CacheFolder() {
  const auto variable = [](const char* name) {
    return fs::path(absl::NullSafeStringView(std::getenv(name)));
  };
  if (fs::path own = variable("FEDFLOCK_CACHE"); !own.empty()) return own;
  if (const fs::path shared = variable("XDG_CACHE_HOME"); !shared.empty()) {
    return shared / "fedflock";
  }
  return variable("HOME") / ".cache" / "fedflock";
}

}  // namespace fedflock
