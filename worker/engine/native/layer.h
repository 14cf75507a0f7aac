#pragma once

#include <cstdint>

#include "common/model/graph.h"

namespace fedflock {

// One example between two layers: pixels in row order, each with its channels together. A vector
// is one pixel, and a flattened image stays as it was.
struct Geometry {
  Extent image;
  int64_t channels = 0;
  // From one pixel to the next: the channels rounded up to whole vectors. Values and gradients in
  // the gap are zero.
  int64_t pitch = 0;

  int64_t pixels() const { return image.area(); }
  int64_t size() const { return pixels() * pitch; }
};

// One layer's work on some rows of a batch. Pointers to tensors that it lacks are null.
struct Pass {
  int64_t rows = 0;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float* running_mean = nullptr;
  float* running_variance = nullptr;
  // `Backward` adds `scale` times each gradient here. They may be the tensors themselves.
  float* weight_target = nullptr;
  float* bias_target = nullptr;
  float scale = 0;
  uint64_t dropout_key = 0;
  // Of these rows, in the whole batch.
  int64_t first_row = 0;
  // Shared by all layers, so nothing in it outlasts a call.
  float* scratch = nullptr;
};

// A layer planned for up to some number of rows. It allocates nothing in a pass of a size that it
// has seen.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual int64_t scratch_floats() const { return 0; }

  virtual void Forward(const Pass& pass, const float* x, float* y) = 0;
  // Follows the `Forward` of the same pass. It may overwrite `dy`. `dx` is null where no earlier
  // layer learns.
  virtual void Backward(const Pass& pass, const float* x, const float* y, float* dy, float* dx) = 0;
};

}  // namespace fedflock
