#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/shape.h"
#include "proto/graph.pb.h"

namespace fedflock {

// Floats in a cache line, and in the widest vector. Each tensor starts at a multiple of it.
inline constexpr int64_t kLineFloats = 16;

// Where a tensor's elements lie: walking `sizes` with `strides` visits them in PyTorch's order.
// What it skips is padding, which is always zero.
struct Arrangement {
  Shape sizes;
  Shape strides;
  // Padding follows the last element, up to this extent.
  int64_t least_extent = 0;

  bool operator==(const Arrangement&) const = default;
};
Arrangement Contiguous(absl::Span<const int64_t> shape);
using Arrangements = absl::flat_hash_map<std::string, Arrangement>;

struct TensorPlace {
  Arrangement arrangement;
  pb::StateTensor::Role role = pb::StateTensor::PARAMETER;
  // In the flat buffer of its type, padding included.
  int64_t offset = 0;
  int64_t extent = 0;

  bool is_integer() const { return role == pb::StateTensor::INTEGER_BUFFER; }
  // Of each element in the flat buffer, in PyTorch's order.
  std::vector<int32_t> Offsets() const;
};

// A model's state as two flat buffers: floats, with the parameters first, and integers. The engine
// chooses the layout and the whole run keeps it. Only files and users' functions see the model's
// own order.
class StateLayout {
 public:
  // Tensors that `chosen` leaves out are contiguous.
  explicit StateLayout(const pb::ModelGraph& model, const Arrangements& chosen = {});

  // In the order of `ModelGraph::state`.
  const std::vector<TensorPlace>& places() const { return places_; }
  // -1 for a name that is no state tensor, such as the empty one.
  int64_t OffsetOf(std::string_view name) const;

  int64_t parameter_size() const { return parameter_size_; }
  int64_t float_size() const { return float_size_; }
  int64_t integer_size() const { return integer_size_; }

 private:
  std::vector<TensorPlace> places_;
  absl::flat_hash_map<std::string, int64_t> offsets_;
  int64_t parameter_size_ = 0;
  int64_t float_size_ = 0;
  int64_t integer_size_ = 0;
};

}  // namespace fedflock
