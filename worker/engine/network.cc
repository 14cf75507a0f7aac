#include "worker/engine/network.h"

#include "worker/flat/kernels.h"

namespace fedflock {

void GatherRow(const Store& store, const Table& table, int64_t row, float* out) {
  const auto present = [&](const auto& values) {
    FlatKernels::Get().Present(&values[row * table.features], store.feature_shift().data(),
                               store.feature_scale().data(), out, table.features);
  };
  table.x.type == DType::kU8 ? present(table.x.As<uint8_t>()) : present(table.x.As<float>());
}

}  // namespace fedflock
