#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/shape.h"

namespace fedflock {

// C = scale * A B + start, for the small and oddly shaped products of a client's step, on which a
// library spends more time packing than multiplying. A is reached through two tables, so it can be
// a matrix, its transpose, or the patches of an image, without a copy.
struct Gemm {
  int64_t rows = 0;
  // Rounded up to whole vectors, for which B and C must have room.
  int64_t columns = 0;
  int64_t depth = 0;

  // A(i, k) is a[row_offsets[i] + depth_offsets[k]].
  const float* a = nullptr;
  const int64_t* row_offsets = nullptr;
  const int64_t* depth_offsets = nullptr;
  const float* b = nullptr;
  int64_t b_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;

  float scale = 1;
  // Null for zero, a bias with a stride of 0, or C itself.
  const float* start = nullptr;
  int64_t start_stride = 0;
  bool relu = false;
};

void Multiply(const Gemm& gemm);

// Writes the transpose of `in`, and zeros up to a whole vector in each of its rows. `in` is read in
// whole vectors.
void Transpose(const float* in, int64_t rows, int64_t columns, int64_t in_stride, float* out,
               int64_t out_stride);

// Cuts `total` into the fewest parts of at most `limit`, all of nearly one size.
struct EvenParts {
  EvenParts(int64_t total, int64_t limit)
      : count(total <= limit ? 1 : CeilDiv(total, limit)),
        size(total / count),
        larger(total % count) {}

  int64_t Begin(int64_t part) const { return part * size + std::min(part, larger); }
  int64_t Size(int64_t part) const { return size + (part < larger ? 1 : 0); }

  int64_t count;
  // The first `larger` parts have one more than `size`.
  int64_t size;
  int64_t larger;
};

// The table 0, stride, 2 stride, ...
std::vector<int64_t> Multiples(int64_t count, int64_t stride);

}  // namespace fedflock
