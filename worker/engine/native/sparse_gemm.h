#pragma once

#include <cstdint>
#include <vector>

namespace fedflock {

// C += scale * A B, passing over the zeros of A: a gradient has many once it has come back through
// a ReLU, dropout or max-pooling. A row of B or C is `runs` evenly spaced runs of floats, as a
// patch of an image is.
struct SparseGemm {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t runs = 1;
  // Rounded up to whole vectors, for which B and C must have room.
  int64_t run_floats = 0;

  // By rows, each with zeros up to a whole vector.
  const float* a = nullptr;
  int64_t a_stride = 0;
  const float* b = nullptr;
  // Where each row starts; see `RowStarts`.
  const int32_t* b_rows = nullptr;
  int64_t b_run_stride = 0;
  float* c = nullptr;
  const int32_t* c_rows = nullptr;
  int64_t c_run_stride = 0;

  float scale = 1;
  // So many rows of B are used at a time, and should fit in the first-level cache. A multiple of
  // 16, up to 256.
  int64_t depth_block = 32;
};

void AddSparseProduct(const SparseGemm& gemm);

// The share of `count` values that are not zero. They are read in whole vectors.
double Density(const float* values, int64_t count);

// The table 0, stride, 2 stride, ..., with room to be read in whole vectors.
std::vector<int32_t> RowStarts(int64_t count, int64_t stride);

}  // namespace fedflock
