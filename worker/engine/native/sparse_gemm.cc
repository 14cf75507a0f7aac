#include "worker/engine/native/sparse_gemm.h"

#include <algorithm>
#include <array>
#include <utility>

#include "worker/engine/native/gemm.h"
#include "worker/flat/layout.h"
#include "worker/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/native/sparse_gemm.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "worker/engine/native/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedflock::HWY_NAMESPACE {
namespace {

// A panel of a row of C stays in registers: up to five runs, of as many vectors as then fit.
constexpr int kMaxRuns = 5;
constexpr int kMaxSums = kRegisters == 32 ? 18 : 12;

// The values of a block of A that are not zero, row after row.
struct Terms {
  static constexpr int64_t kMaxCount = 8192;
  static constexpr int64_t kMaxRows = kMaxCount / kLineFloats;

  void Read(const SparseGemm& gemm, int64_t first_row, int64_t row_count, int64_t first,
            int64_t end) {
    const hn::RebindToSigned<decltype(kFloats)> whole;
    int64_t count = 0;
    rows = 0;
    for (int64_t row = first_row; row < first_row + row_count; ++row) {
      const int64_t before = count;
      for (int64_t k = first; k < end; k += kLanes) {
        const Vector a = Get(gemm.a + row * gemm.a_stride + k);
        const auto kept = hn::Not(hn::Eq(a, Zeros()));
        Put(hn::Compress(a, kept), values + count);
        hn::StoreU(hn::Compress(hn::LoadU(whole, gemm.b_rows + k), hn::RebindMask(whole, kept)),
                   whole, b_rows + count);
        count += static_cast<int64_t>(hn::CountTrue(kFloats, kept));
      }
      ends[rows] = static_cast<int32_t>(count);
      c_rows[rows] = gemm.c_rows[row];
      rows += count > before ? 1 : 0;
    }
  }

  float values[kMaxCount + kLanes];
  int32_t b_rows[kMaxCount + kLanes];
  // Only those rows that have a term.
  int64_t rows;
  int32_t ends[kMaxRows];
  int32_t c_rows[kMaxRows];
};

template <int kRuns, int kVectors>
void AddPanel(const SparseGemm& panel, const Terms& terms) {
  const float* const b = panel.b;
  float* const c = panel.c;
  const int64_t b_run_stride = panel.b_run_stride;
  const int64_t c_run_stride = panel.c_run_stride;
  const Vector scale = Splat(panel.scale);
  for (int64_t row = 0, term = 0, rows = terms.rows; row < rows; ++row) {
    Vector sums[kRuns * kVectors];
#pragma GCC unroll 18
    for (Vector& sum : sums) sum = Zeros();
    if (kRuns == 1 && row + 1 < rows) Prefetch(c + terms.c_rows[row + 1], sizeof sums);
    const int64_t end = terms.ends[row];
    do {
      const Vector left = Splat(terms.values[term]);
      const float* right = b + terms.b_rows[term];
#pragma GCC unroll 18
      for (int i = 0; i < kRuns * kVectors; ++i) {
        const float* from = right + i / kVectors * b_run_stride + i % kVectors * kLanes;
        sums[i] = hn::MulAdd(left, Get(from), sums[i]);
      }
    } while (++term < end);
    float* out = c + terms.c_rows[row];
#pragma GCC unroll 18
    for (int i = 0; i < kRuns * kVectors; ++i) {
      float* to = out + i / kVectors * c_run_stride + i % kVectors * kLanes;
      Put(hn::MulAdd(sums[i], scale, Get(to)), to);
    }
  }
}

template <int... kIndex>
constexpr auto PanelKernels(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{
      AddPanel<kIndex / kMaxSums + 1,
               std::min(kIndex % kMaxSums + 1, kMaxSums / (kIndex / kMaxSums + 1))>...};
}

void AddTerms(const SparseGemm& gemm, const Terms& terms) {
  static constexpr auto kKernels =
      PanelKernels(std::make_integer_sequence<int, kMaxRuns * kMaxSums>());
  const EvenParts columns(CeilDiv(gemm.run_floats, kLanes), kMaxSums);
  const EvenParts runs(gemm.runs, std::min<int64_t>(kMaxRuns, kMaxSums / columns.Size(0)));
  SparseGemm panel = gemm;
  for (int64_t r = 0; r < runs.count; ++r) {
    for (int64_t v = 0; v < columns.count; ++v) {
      panel.b = gemm.b + runs.Begin(r) * gemm.b_run_stride + columns.Begin(v) * kLanes;
      panel.c = gemm.c + runs.Begin(r) * gemm.c_run_stride + columns.Begin(v) * kLanes;
      kKernels[(runs.Size(r) - 1) * kMaxSums + columns.Size(v) - 1](panel, terms);
    }
  }
}

void AddAllTerms(const SparseGemm& gemm) {
  Terms terms;
  const int64_t depth = std::min(gemm.depth_block, RoundUp(gemm.depth, kLineFloats));
  const EvenParts blocks(gemm.rows, Terms::kMaxCount / depth);
  for (int64_t block = 0; block < blocks.count; ++block) {
    for (int64_t k = 0; k < gemm.depth; k += depth) {
      terms.Read(gemm, blocks.Begin(block), blocks.Size(block), k, std::min(k + depth, gemm.depth));
      AddTerms(gemm, terms);
    }
  }
}

double DensityOf(const float* values, int64_t count) {
  size_t found = 0;
  for (int64_t i = 0; i < count; i += kLanes)
    found += hn::CountTrue(kFloats, hn::Ne(Get(values + i), Zeros()));
  return static_cast<double>(found) / static_cast<double>(count);
}

}  // namespace
}  // namespace fedflock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedflock {

HWY_EXPORT(AddAllTerms);
void AddSparseProduct(const SparseGemm& gemm) { HWY_DYNAMIC_DISPATCH(AddAllTerms)(gemm); }

HWY_EXPORT(DensityOf);
double Density(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(DensityOf)(values, count);
}

std::vector<int32_t> RowStarts(int64_t count, int64_t stride) {
  std::vector<int32_t> table(RoundUp(count, kLineFloats));
  for (int64_t i = 0; i < count; ++i) table[i] = static_cast<int32_t>(i * stride);
  return table;
}

}  // namespace fedflock
#endif
