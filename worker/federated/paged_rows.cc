#include "worker/federated/paged_rows.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

#include "common/files.h"

namespace fedflock {
namespace {

absl::Status FileFailure() {
  return absl::FailedPreconditionError(
      absl::StrCat("cannot page the clients' state to ", CacheFolder().string(), ": ",
                   std::strerror(errno), ". Point FEDFLOCK_CACHE at a disk with room"));
}

}  // namespace

PagedRows::PagedRows(int64_t width, Capacity capacity, Device& device)
    : width_(width),
      device_(device),
      on_device_(
          at::empty({capacity.device_rows, width}, at::dtype(at::kFloat).device(device.torch()))),
      // Its pages take no memory until they are written.
      on_host_(at::empty({capacity.host_rows, width}, at::kFloat)) {}

PagedRows::~PagedRows() {
  if (file_ >= 0) close(file_);
}

bool PagedRows::Has(int64_t key) const {
  const absl::MutexLock lock(mutex_);
  return committed_.contains(key);
}

std::vector<int64_t> PagedRows::Keys() const {
  const absl::MutexLock lock(mutex_);
  std::vector<int64_t> keys;
  keys.reserve(committed_.size());
  for (const auto& [key, slot] : committed_) keys.push_back(key);
  std::ranges::sort(keys);
  return keys;
}

void PagedRows::Read(absl::Span<const int64_t> keys, Parts out) {
  std::vector<int64_t> slots(keys.size(), -1);
  {
    const absl::MutexLock lock(mutex_);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (const auto found = committed_.find(keys[i]); found != committed_.end())
        slots[i] = found->second;
    }
  }
  Transfer(Direction::kRead, slots, out);
}

void PagedRows::Write(absl::Span<const int64_t> keys, Parts values) {
  std::vector<int64_t> slots(keys.size());
  {
    const absl::MutexLock lock(mutex_);
    for (size_t i = 0; i < keys.size(); ++i) {
      Release(written_, keys[i]);
      if (free_.empty()) free_.push_back(slots_++);
      std::ranges::pop_heap(free_, std::greater());
      written_[keys[i]] = slots[i] = free_.back();
      free_.pop_back();
    }
  }
  Transfer(Direction::kWrite, slots, values);
}

void PagedRows::Release(Slots& slots, int64_t key) {
  const auto entry = slots.extract(key);
  if (entry.empty()) return;
  free_.push_back(entry.mapped());
  std::ranges::push_heap(free_, std::greater());
}

void PagedRows::Erase(int64_t key) {
  const absl::MutexLock lock(mutex_);
  Release(committed_, key);
}

void PagedRows::Discard(int64_t key) {
  const absl::MutexLock lock(mutex_);
  Release(written_, key);
}

void PagedRows::RollBack() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, slot] : Slots(written_)) Release(written_, key);
}

absl::Status PagedRows::Commit() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, slot] : written_) {
    Release(committed_, key);
    committed_[key] = slot;
  }
  written_.clear();
  return failure_;
}

void PagedRows::Transfer(Direction direction, absl::Span<const int64_t> slots, Parts parts) {
  const int64_t resident = on_device_.size(0);
  if (resident == 0 && device_.torch().is_cpu()) {
    for (int64_t row = 0; row < std::ssize(slots); ++row) {
      if (slots[row] >= 0) TransferOnHost(direction, slots[row], row, parts);
    }
    return;
  }
  for (const bool paged : {false, true}) {
    std::vector<int64_t> rows;
    std::vector<int64_t> chosen;
    for (int64_t row = 0; row < std::ssize(slots); ++row) {
      if (slots[row] < 0 || (slots[row] >= resident) != paged) continue;
      rows.push_back(row);
      chosen.push_back(slots[row]);
    }
    if (rows.empty()) continue;
    const auto page = [&](const at::Tensor& host) {
      for (int64_t i = 0; i < std::ssize(chosen); ++i)
        TransferOnHost(direction, chosen[i] - resident, i, {host});
      return host;
    };
    const at::Tensor places = UploadAll(rows, device_);
    if (direction == Direction::kWrite) {
      const at::Tensor values =
          at::cat(at::TensorList(parts.data(), parts.size()), 1).index_select(0, places);
      paged ? page(device_.Download(values).Wait())
            : on_device_.index_copy_(0, UploadAll(chosen, device_), values);
      continue;
    }
    const at::Tensor values =
        paged ? device_.Upload(page(on_host_.new_empty({std::ssize(rows), width_})))
              : on_device_.index_select(0, UploadAll(chosen, device_));
    int64_t column = 0;
    for (const at::Tensor& part : parts) {
      part.index_copy_(0, places, values.narrow(1, column, part.size(1)));
      column += part.size(1);
    }
  }
}

void PagedRows::TransferOnHost(Direction direction, int64_t slot, int64_t row, Parts parts) {
  int64_t position = slot * width_;
  for (const at::Tensor& part : parts) {
    const absl::Span<float> values(part.data_ptr<float>() + row * part.stride(0), part.size(1));
    if (slot < on_host_.size(0)) {
      float* kept = on_host_.data_ptr<float>() + position;
      direction == Direction::kRead ? std::copy_n(kept, values.size(), values.data())
                                    : std::copy_n(values.data(), values.size(), kept);
    } else if (const absl::Status status =
                   TransferInFile(direction, position - on_host_.numel(), values);
               !status.ok()) {
      const absl::MutexLock lock(mutex_);
      failure_.Update(status);
    }
    position += std::ssize(values);
  }
}

absl::Status PagedRows::TransferInFile(Direction direction, int64_t position,
                                       absl::Span<float> values) {
  ASSIGN_OR_RETURN(const int file, File());
  absl::Span<char> rest(reinterpret_cast<char*>(values.data()), values.size() * sizeof(float));
  for (off_t offset = position * off_t{sizeof(float)}; !rest.empty();) {
    const ssize_t moved = direction == Direction::kRead
                              ? pread(file, rest.data(), rest.size(), offset)
                              : pwrite(file, rest.data(), rest.size(), offset);
    if (moved <= 0) return FileFailure();
    rest.remove_prefix(moved);
    offset += moved;
  }
  return absl::OkStatus();
}

absl::StatusOr<int> PagedRows::File() {
  const absl::MutexLock lock(mutex_);
  if (file_ >= 0) return file_;
  std::string name = CacheFolder() / ".client-state-XXXXXX";
  file_ = mkostemp(name.data(), O_CLOEXEC);
  if (file_ < 0) return FileFailure();
  unlink(name.c_str());
  return file_;
}

}  // namespace fedflock
