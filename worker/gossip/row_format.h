#pragma once

#include <cstdint>
#include <vector>

#include "worker/engine/job.h"
#include "worker/flat/state.h"
#include "worker/state_archive.h"

namespace fedflock {

// A model as one row of a matrix of floats: the engine's floats, then the bytes of its integers.
class RowFormat {
 public:
  RowFormat(const Job& job, const StateLayout& layout);

  static int64_t SizeOf(const StateLayout& layout) {
    return RoundUp(layout.float_size() + 2 * layout.integer_size(), kLineFloats);
  }

  const StateLayout& layout() const { return layout_; }
  // In floats, a whole number of cache lines.
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * int64_t{sizeof(float)}; }
  // The floats that never leave their node.
  int64_t private_begin() const { return private_begin_; }
  int64_t private_end() const { return private_end_; }

  // Views of a matrix of such rows.
  ModelState StatesOf(const at::Tensor& rows) const;
  int64_t* IntegersOf(float* row) const {
    return reinterpret_cast<int64_t*>(row + layout_.float_size());
  }

  // `row` must be zero.
  void Pack(const Weights& weights, float* row) const;
  // Appends the row's values to each tensor of `weights`.
  void Unpack(float* row, Weights& weights) const;

  void Archive(StateArchive& archive, float* row) const;

  // Where the parameters of a part of a partitioned model lie.
  absl::Span<const int32_t> PartOffsets(int64_t part) const;
  // How many parameters a sampling node draws, and where those lie that `node` draws with `key`.
  int64_t sample_size() const { return sample_size_; }
  std::vector<int32_t> SampleOffsets(int64_t node, int64_t key) const;

 private:
  const Job& job_;
  const StateLayout& layout_;
  const int64_t size_;
  int64_t private_begin_ = 0;
  int64_t private_end_ = 0;
  // Of each tensor.
  std::vector<std::vector<int32_t>> offsets_;
  // In the order in which parts are cut or samples drawn; empty where neither is.
  std::vector<int32_t> parameter_offsets_;
  int64_t sample_size_ = 0;
};

}  // namespace fedflock
