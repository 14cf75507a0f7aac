#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "worker/engine/native/gemm.h"
#include "worker/engine/native/product.h"
#include "worker/engine/native/sparse_gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/native/dense_product.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "worker/engine/native/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedflock::HWY_NAMESPACE {
namespace {

// A tile of dot products stays in registers: four outputs, for as many rows as then fit.
constexpr int64_t kOutputs = 4;
constexpr int kMaxRows = kRegisters == 32 ? 5 : 3;
// Inputs taken at a time: the tile's weights then stay in the first-level cache.
constexpr int64_t kInputBlock = 1024;
// Rows taken at a time, whose inputs then stay in the second-level cache.
constexpr int64_t kRowBlock = 60;
// Weights that the backward pass reads and then updates while they are in the cache.
constexpr int64_t kWeightBlock = 32'768;
// The weights' gradient passes over dy's zeros, given this many inputs and no denser a dy.
constexpr int64_t kSparseInputs = 256;
constexpr double kMaxDensity = 0.7;

constexpr hn::CappedTag<float, kOutputs> kQuad;
using Quad = hn::Vec<decltype(kQuad)>;

template <typename Tag>
HWY_INLINE Quad FoldQuads(Tag /*tag*/, hn::Vec<Tag> quads) {
  if constexpr (hn::MaxLanes(Tag()) == kOutputs) {
    return quads;
  } else {
    const hn::Half<Tag> half;
    return FoldQuads(half, hn::LowerHalf(half, quads) + hn::UpperHalf(half, quads));
  }
}

// The sum of each vector's lanes.
HWY_INLINE Quad SumLanes(const Vector (&sums)[kOutputs]) {
  const auto pair = [](Vector a, Vector b) HWY_ATTR {
    return hn::InterleaveLower(kFloats, a, b) + hn::InterleaveUpper(kFloats, a, b);
  };
  return FoldQuads(kFloats, pair(pair(sums[0], sums[2]), pair(sums[1], sums[3])));
}

// y = start + x . weights, for four outputs.
struct Dots {
  const float* x;
  int64_t x_stride;
  std::array<const float*, kOutputs> weights;
  int64_t inputs;
  float* y;
  int64_t y_stride;
  const float* start;
  int64_t start_stride;
  // Of the four; the others become zero.
  int64_t real_outputs;
  bool relu;
};

// Computes `tiles` tiles, one below the other, from row `row`.
template <int kRows>
void DotTiles(const Dots& given, int64_t row, int64_t tiles) {
  const Dots dots = given;
  for (; tiles > 0; --tiles, row += kRows) {
    Vector sums[kRows][kOutputs];
    for (int r = 0; r < kRows; ++r) {
      for (Vector& sum : sums[r]) sum = Zeros();
    }
    const float* x = dots.x + row * dots.x_stride;
    int64_t i = 0;
    do {
      Vector inputs[kRows];
      for (int r = 0; r < kRows; ++r) inputs[r] = Get(x + r * dots.x_stride + i);
      for (int o = 0; o < kOutputs; ++o) {
        const Vector weight = Get(dots.weights[o] + i);
        for (int r = 0; r < kRows; ++r) sums[r][o] = hn::MulAdd(inputs[r], weight, sums[r][o]);
      }
      i += kLanes;
    } while (i < dots.inputs);
#pragma GCC unroll 5
    for (int r = 0; r < kRows; ++r) {
      Quad value = SumLanes(sums[r]) + hn::LoadU(kQuad, dots.start + (row + r) * dots.start_stride);
      if (dots.relu) value = Rectify(value);
      hn::StoreU(hn::IfThenElseZero(hn::FirstN(kQuad, dots.real_outputs), value), kQuad,
                 dots.y + (row + r) * dots.y_stride);
    }
  }
}

template <int... kIndex>
constexpr auto DotKernels(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{DotTiles<kIndex + 1>...};
}

class DenseProduct final : public Layer {
 public:
  explicit DenseProduct(const ProductSpec& spec)
      : spec_(spec),
        inputs_(spec.in.size()),
        outputs_(Multiples(spec.out.channels, 1)),
        rows_(Multiples(spec.max_rows, spec.out.pitch)) {
    if (inputs_ < kSparseInputs || std::max(spec.max_rows, spec.out.channels) * inputs_ > INT32_MAX)
      return;
    x_rows_ = RowStarts(spec.max_rows, inputs_);
    weight_rows_ = RowStarts(spec.out.channels, spec.weight_stride());
  }

  void Forward(const Pass& pass, const float* x, float* y) override {
    const EvenParts slices(inputs_ / kLanes, kInputBlock / kLanes);
    for (int64_t row = 0; row < pass.rows; row += kRowBlock) {
      for (int64_t slice = 0; slice < slices.count; ++slice) {
        AddSlice(pass, x + row * inputs_, y + row * spec_.out.pitch,
                 std::min(kRowBlock, pass.rows - row), slices.Begin(slice) * kLanes,
                 slices.Size(slice) * kLanes);
      }
    }
  }

  int64_t scratch_floats() const override { return spec_.out.channels * std::ssize(x_rows_); }

  void Backward(const Pass& pass, const float* x, const float* /*y*/, float* dy,
                float* dx) override {
    AddBiasGradient(spec_, pass, dy);
    const int64_t outputs = spec_.out.channels;
    const bool sparse =
        !x_rows_.empty() &&
        Density(dy, pass.rows * spec_.out.pitch) * spec_.out.pitch < kMaxDensity * outputs;
    if (sparse)
      Transpose(dy, pass.rows, outputs, spec_.out.pitch, pass.scratch, std::ssize(x_rows_));
    const int64_t block = dx == nullptr
                              ? inputs_
                              : std::max(sparse ? kSparseInputs : 0,
                                         RoundUp(CeilDiv(kWeightBlock, outputs), 4 * kLineFloats));
    for (int64_t first = 0; first < inputs_; first += block) {
      const int64_t count = std::min(block, inputs_ - first);
      if (dx != nullptr) SpreadToInputs(pass, dy, dx, first, count);
      if (sparse) {
        AddSparseGradient(pass, x, first, count);
      } else {
        AddGradient(pass, x, dy, first, count);
      }
    }
  }

 private:
  // Adds the part of y that comes from `count` inputs, from `first` on.
  void AddSlice(const Pass& pass, const float* x, float* y, int64_t rows, int64_t first,
                int64_t count) const {
    static constexpr auto kKernels = DotKernels(std::make_integer_sequence<int, kMaxRows>());
    static constexpr std::array<float, kOutputs> kNoBias{};
    const EvenParts tiles(rows, kMaxRows);
    const int64_t outputs = spec_.out.channels;
    const int64_t stride = spec_.weight_stride();
    Dots dots{.x = x + first,
              .x_stride = inputs_,
              .inputs = count,
              .y_stride = spec_.out.pitch,
              .start = kNoBias.data(),
              .start_stride = first == 0 ? 0 : spec_.out.pitch,
              .relu = spec_.relu && first + count == inputs_};
    for (int64_t output = 0; output < outputs; output += kOutputs) {
      for (int64_t i = 0; i < kOutputs; ++i) {
        dots.weights[i] = pass.weight + std::min(output + i, outputs - 1) * stride + first;
      }
      dots.y = y + output;
      dots.real_outputs = std::min(kOutputs, outputs - output);
      if (first > 0 || pass.bias != nullptr) dots.start = first > 0 ? dots.y : pass.bias + output;
      if (tiles.larger > 0) kKernels[tiles.size](dots, 0, tiles.larger);
      kKernels[tiles.size - 1](dots, tiles.Begin(tiles.larger), tiles.count - tiles.larger);
    }
  }

  // These three take `count` inputs, from `first` on.
  void SpreadToInputs(const Pass& pass, const float* dy, float* dx, int64_t first,
                      int64_t count) const {
    Multiply({.rows = pass.rows,
              .columns = count,
              .depth = spec_.out.channels,
              .a = dy,
              .row_offsets = rows_.data(),
              .depth_offsets = outputs_.data(),
              .b = pass.weight + first,
              .b_stride = spec_.weight_stride(),
              .c = dx + first,
              .c_stride = inputs_});
  }

  void AddGradient(const Pass& pass, const float* x, const float* dy, int64_t first,
                   int64_t count) const {
    Multiply({.rows = spec_.out.channels,
              .columns = count,
              .depth = pass.rows,
              .a = dy,
              .row_offsets = outputs_.data(),
              .depth_offsets = rows_.data(),
              .b = x + first,
              .b_stride = inputs_,
              .c = pass.weight_target + first,
              .c_stride = spec_.weight_stride(),
              .scale = pass.scale,
              .start = pass.weight_target + first,
              .start_stride = spec_.weight_stride()});
  }

  // The scratch memory holds the transpose of dy.
  void AddSparseGradient(const Pass& pass, const float* x, int64_t first, int64_t count) const {
    AddSparseProduct({.rows = spec_.out.channels,
                      .depth = pass.rows,
                      .run_floats = count,
                      .a = pass.scratch,
                      .a_stride = std::ssize(x_rows_),
                      .b = x + first,
                      .b_rows = x_rows_.data(),
                      .c = pass.weight_target + first,
                      .c_rows = weight_rows_.data(),
                      .scale = pass.scale});
  }

  const ProductSpec spec_;
  const int64_t inputs_;
  // Offsets in dy.
  const std::vector<int64_t> outputs_;
  const std::vector<int64_t> rows_;
  // Both are empty where zeros in dy are not worth passing over.
  std::vector<int32_t> x_rows_;
  std::vector<int32_t> weight_rows_;
};

std::unique_ptr<Layer> NewDenseProduct(const ProductSpec& spec) {
  return std::make_unique<DenseProduct>(spec);
}

}  // namespace
}  // namespace fedflock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedflock {

HWY_EXPORT(NewDenseProduct);
std::unique_ptr<Layer> MakeDenseProduct(const ProductSpec& spec) {
  return HWY_DYNAMIC_DISPATCH(NewDenseProduct)(spec);
}

}  // namespace fedflock
#endif
