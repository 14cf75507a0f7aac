#include "worker/engine/torch/device_data.h"

#include <ATen/ops/from_blob.h>

namespace fedflock {
namespace {

Shape Joined(at::IntArrayRef front, at::IntArrayRef back) {
  Shape shape = front.vec();
  shape.insert(shape.end(), back.begin(), back.end());
  return shape;
}

}  // namespace

at::Tensor ToDevice(const void* values, const Shape& shape, at::ScalarType type,
                    at::Device device) {
  return at::from_blob(const_cast<void*>(values), shape, type).to(device);
}

DeviceTable::DeviceTable(const Store& store, const Table& table, at::Device device)
    : x_(ToDevice(table.x.bytes.data(), {table.rows, table.features},
                  table.x.type == DType::kU8 ? at::kByte : at::kFloat, device)),
      y_(ToDevice(table.y.data(), {table.rows, table.targets}, at::kFloat, device)),
      shift_(ToDevice(store.feature_shift().data(), {table.features}, at::kFloat, device)),
      scale_(ToDevice(store.feature_scale().data(), {table.features}, at::kFloat, device)),
      example_shape_(store.example_shape().begin(), store.example_shape().end()) {}

at::Tensor DeviceTable::Examples(const at::Tensor& rows) const {
  return x_.index_select(0, rows.flatten())
      .sub(shift_)
      .mul_(scale_)
      .view(Joined(rows.sizes(), example_shape_));
}

at::Tensor DeviceTable::Targets(const at::Tensor& rows) const {
  return y_.index_select(0, rows.flatten()).view(Joined(rows.sizes(), {y_.size(1)}));
}

}  // namespace fedflock
