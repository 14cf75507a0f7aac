#include "worker/engine/network.h"

#include "worker/flat/kernels.h"
#include "worker/prefetch.h"

namespace fedflock {

void PrefetchRows(const Table& table, absl::Span<const int32_t> rows) {
  const int64_t bytes = std::ssize(table.x.bytes) / table.rows;
  for (const int32_t row : rows) {
    Prefetch(&table.x.bytes[row * bytes], bytes);
    __builtin_prefetch(table.Targets(row).data());
  }
}

void GatherRow(const Store& store, const Table& table, int64_t row, float* out) {
  const auto present = [&](const auto& values) {
    FlatKernels::Get().Present(&values[row * table.features], store.feature_shift().data(),
                               store.feature_scale().data(), out, table.features);
  };
  table.x.type == DType::kU8 ? present(table.x.As<uint8_t>()) : present(table.x.As<float>());
}

}  // namespace fedflock
