#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/flat/state.h"

namespace fedflock {

// Some of a model's tensors as one row of floats: their places in the flat buffers, end to end. An
// integer takes two floats, whose bits it is.
class RowForm {
 public:
  RowForm(const StateLayout& layout, absl::FunctionRef<bool(int tensor)> chosen);
  // Of all the parameters, as at the start of the float buffer.
  static RowForm OfParameters(const StateLayout& layout);

  int64_t width() const { return width_; }
  // Views of a stack of models, as `PagedRows` takes them.
  std::vector<at::Tensor> PartsOf(const ModelState& states) const;
  // Of each element in the row, in an order that no engine's layout changes.
  const std::vector<int32_t>& offsets() const { return offsets_; }
  // Appends a row's tensors to the `Weights` of only those.
  void Unpack(const float* row, Weights& weights) const;

 private:
  struct Run {
    bool is_integer;
    int64_t offset;
    int64_t extent;
  };

  std::vector<TensorPlace> places_;
  std::vector<Run> runs_;
  int64_t width_ = 0;
  std::vector<int32_t> offsets_;
};

}  // namespace fedflock
