#include "worker/gossip/paged_matrix.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace fedflock {
namespace {

// One batch of rows leaves the device while it computes the next.
constexpr size_t kWritesUnderWay = 2;

at::Tensor AsTensor(const std::vector<int64_t>& rows) {
  return HostView(rows.data(), {std::ssize(rows)}, at::kLong);
}

}  // namespace

PagedMatrix::PagedMatrix(int64_t device_rows, int64_t columns, Device& device)
    : device_(device),
      resident_(at::empty({device_rows, columns}, at::dtype(at::kFloat).device(device.torch()))),
      paged_(columns) {}

std::pair<PagedMatrix::Selection, PagedMatrix::Selection> PagedMatrix::Split(
    absl::Span<const int32_t> rows) const {
  Selection near;
  Selection far;
  const int64_t first_far = resident_.size(0);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    Selection& selection = rows[i] < first_far ? near : far;
    selection.rows.push_back(rows[i] < first_far ? rows[i] : rows[i] - first_far);
    selection.positions.push_back(i);
  }
  return {std::move(near), std::move(far)};
}

at::Tensor PagedMatrix::Read(absl::Span<const int32_t> rows) {
  const auto [near, far] = Split(rows);
  at::Tensor near_values = resident_.index_select(0, UploadAll(near.rows, device_));
  if (far.rows.empty()) return near_values;

  const absl::flat_hash_set<int64_t> wanted(far.rows.begin(), far.rows.end());
  const auto holds_wanted = [&](const WriteBack& write) {
    return std::ranges::any_of(write.rows, [&](int64_t row) { return wanted.contains(row); });
  };
  while (std::ranges::any_of(writes_, holds_wanted)) FinishOldestWrite();
  at::Tensor values = resident_.new_empty({std::ssize(rows), resident_.size(1)});
  values.index_copy_(0, UploadAll(near.positions, device_), near_values);
  values.index_copy_(0, UploadAll(far.positions, device_),
                     device_.Upload(paged_.tensor().index_select(0, AsTensor(far.rows))));
  return values;
}

void PagedMatrix::Write(absl::Span<const int32_t> rows, const at::Tensor& values) {
  auto [near, far] = Split(rows);
  resident_.index_copy_(
      0, UploadAll(near.rows, device_),
      far.rows.empty() ? values : values.index_select(0, UploadAll(near.positions, device_)));
  if (far.rows.empty()) return;
  if (writes_.size() == kWritesUnderWay) FinishOldestWrite();
  writes_.push_back({std::move(far.rows),
                     device_.Download(values.index_select(0, UploadAll(far.positions, device_)))});
}

void PagedMatrix::FinishOldestWrite() {
  paged_.tensor().index_copy_(0, AsTensor(writes_.front().rows), writes_.front().values.Wait());
  writes_.pop_front();
}

}  // namespace fedflock
