#include "worker/engine/torch/device_data.h"

#include <utility>

namespace fedflock {
namespace {

Shape Joined(at::IntArrayRef front, at::IntArrayRef back) {
  Shape shape = front.vec();
  shape.insert(shape.end(), back.begin(), back.end());
  return shape;
}

}  // namespace

DeviceTable::DeviceTable(const Store& store, const Table& table, int64_t window, Device& device)
    : device_(&device),
      window_(window),
      host_x_(HostView(table.x.bytes.data(), {table.rows, table.features},
                       table.x.type == DType::kU8 ? at::kByte : at::kFloat)),
      host_y_(HostView(table.y.data(), {table.rows, table.targets}, at::kFloat)),
      shift_(device.Upload(HostView(store.feature_shift().data(), {table.features}, at::kFloat))),
      scale_(device.Upload(HostView(store.feature_scale().data(), {table.features}, at::kFloat))),
      example_shape_(store.example_shape().begin(), store.example_shape().end()) {
  const auto place = [&](const at::Tensor& host) {
    return window == 0 ? device.Upload(host)
                       : host.new_empty({window, host.size(1)}, device.torch());
  };
  x_ = place(host_x_);
  y_ = place(host_y_);
}

int64_t DeviceTable::Admit(int32_t row) {
  if (window_ == 0) return row;
  admitted_.push_back(row);
  return std::ssize(admitted_) - 1;
}

void DeviceTable::Flush() {
  if (admitted_.empty()) return;
  // Taken first, so that running out of memory below leaves the window empty.
  const std::vector<int32_t> admitted = std::exchange(admitted_, {});
  const at::Tensor rows = HostView(admitted.data(), {std::ssize(admitted)}, at::kInt);
  x_.narrow(0, 0, rows.numel()).copy_(device_->Upload(host_x_.index_select(0, rows)));
  y_.narrow(0, 0, rows.numel()).copy_(device_->Upload(host_y_.index_select(0, rows)));
}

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
