#include "worker/engine/native/gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/shape.h"
#include "worker/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/native/gemm.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "worker/engine/native/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedflock::HWY_NAMESPACE {
namespace {

// A tile of C stays in registers: up to kMaxVectors across, and as many rows as then fit. More than
// ten would run out of registers for the rows' addresses.
constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;
constexpr int kMaxRows = 10;
constexpr int MaxRows(int vectors) { return std::min(kMaxRows, (kRegisters - 1) / vectors - 1); }

// A block of B stays in the first-level cache while the tiles of a block of rows pass over it.
constexpr int64_t kDepthBlock = 128;
constexpr int64_t kRowBlock = 120;

// Computes `tiles` tiles, one below the other, from row `row` of `gemm`.
template <int kVectors, int kRows>
void MultiplyTiles(const Gemm& gemm, int64_t row, int64_t tiles) {
  for (; tiles > 0; --tiles, row += kRows) {
    const float* a[kRows];
    Vector sums[kRows][kVectors];
    for (int r = 0; r < kRows; ++r) {
      a[r] = gemm.a + gemm.row_offsets[row + r];
      for (Vector& sum : sums[r]) sum = Zeros();
    }
    // The rows of a large C lie too far apart for the hardware to foresee.
    for (int r = 0; r < kRows && gemm.start_stride != 0; ++r)
      Prefetch(gemm.start + (row + r) * gemm.start_stride, sizeof sums[r]);
    const float* b = gemm.b;
    const int64_t b_stride = gemm.b_stride;
    const int64_t* offset = gemm.depth_offsets;
    const int64_t* const end = offset + gemm.depth;
    do {
      Vector right[kVectors];
      for (int v = 0; v < kVectors; ++v) right[v] = Get(b + v * kLanes);
      for (int r = 0; r < kRows; ++r) {
        const Vector left = Splat(a[r][*offset]);
        for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
      b += b_stride;
    } while (++offset != end);

    const Vector scale = Splat(gemm.scale);
    const int64_t c_stride = gemm.c_stride;
    const int64_t start_stride = gemm.start_stride;
    const bool relu = gemm.relu;
    float* c = gemm.c + row * c_stride;
    const float* start = gemm.start + row * start_stride;
#pragma GCC unroll 10
    for (int r = 0; r < kRows; ++r, c += c_stride, start += start_stride) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Vector value = hn::MulAdd(sums[r][v], scale, Get(start + v * kLanes));
        Put(relu ? Rectify(value) : value, c + v * kLanes);
      }
    }
  }
}

using TileKernel = void (*)(const Gemm&, int64_t, int64_t);

template <int... kIndex>
constexpr auto TileKernels(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array<TileKernel, sizeof...(kIndex)>{
      MultiplyTiles<kIndex / kMaxRows + 1,
                    std::min(kIndex % kMaxRows + 1, MaxRows(kIndex / kMaxRows + 1))>...};
}

void MultiplyPanel(const Gemm& panel, int vectors, int64_t first_row, int64_t rows) {
  static constexpr auto kKernels =
      TileKernels(std::make_integer_sequence<int, kMaxVectors * kMaxRows>());
  const TileKernel* by_rows = &kKernels[(vectors - 1) * int64_t{kMaxRows}];
  const EvenParts tiles(rows, MaxRows(vectors));
  if (tiles.larger > 0) by_rows[tiles.size](panel, first_row, tiles.larger);
  by_rows[tiles.size - 1](panel, first_row + tiles.Begin(tiles.larger), tiles.count - tiles.larger);
}

void MultiplyAll(const Gemm& gemm) {
  alignas(64) static constexpr std::array<float, kMaxVectors * kLanes> kZeros{};
  const EvenParts panels(CeilDiv(gemm.columns, kLanes), kMaxVectors);
  const EvenParts slices(gemm.depth, kDepthBlock * (kMaxVectors / panels.Size(0)));
  Gemm panel = gemm;
  for (int64_t row = 0; row < gemm.rows; row += kRowBlock) {
    for (int64_t slice = 0; slice < slices.count; ++slice) {
      panel.depth = slices.Size(slice);
      panel.depth_offsets = gemm.depth_offsets + slices.Begin(slice);
      panel.relu = gemm.relu && slice == slices.count - 1;
      for (int64_t i = 0; i < panels.count; ++i) {
        const int64_t column = panels.Begin(i) * kLanes;
        panel.b = gemm.b + slices.Begin(slice) * gemm.b_stride + column;
        panel.c = gemm.c + column;
        if (slice > 0) {
          panel.start = panel.c;
          panel.start_stride = gemm.c_stride;
        } else {
          panel.start = gemm.start == nullptr ? kZeros.data() : gemm.start + column;
          panel.start_stride = gemm.start == nullptr ? 0 : gemm.start_stride;
        }
        MultiplyPanel(panel, static_cast<int>(panels.Size(i)), row,
                      std::min(kRowBlock, gemm.rows - row));
      }
    }
  }
}

void TransposeAll(const float* in, int64_t rows, int64_t columns, int64_t in_stride, float* out,
                  int64_t out_stride) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vector square[kLanes];
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = row + i < rows ? Get(in + (row + i) * in_stride + column) : Zeros();
      }
      TransposeSquare(square);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) {
        if (column + i < columns) Put(square[i], out + (column + i) * out_stride + row);
      }
    }
  }
}

}  // namespace
}  // namespace fedflock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedflock {

HWY_EXPORT(MultiplyAll);
void Multiply(const Gemm& gemm) { HWY_DYNAMIC_DISPATCH(MultiplyAll)(gemm); }

HWY_EXPORT(TransposeAll);
void Transpose(const float* in, int64_t rows, int64_t columns, int64_t in_stride, float* out,
               int64_t out_stride) {
  HWY_DYNAMIC_DISPATCH(TransposeAll)(in, rows, columns, in_stride, out, out_stride);
}

std::vector<int64_t> Multiples(int64_t count, int64_t stride) {
  std::vector<int64_t> table(count);
  for (int64_t i = 0; i < count; ++i) table[i] = i * stride;
  return table;
}

}  // namespace fedflock
#endif
