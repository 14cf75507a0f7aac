#include "worker/engine/torch/device_data.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/bitwise_right_shift.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "worker/flat/formulas.h"

namespace fedflock {
namespace {

Shape Joined(at::IntArrayRef front, at::IntArrayRef back) {
  Shape shape = front.vec();
  shape.insert(shape.end(), back.begin(), back.end());
  return shape;
}

// What `RowGatherer` does to images, for flat ones in batches of `width`.
at::Tensor Changed(const at::Tensor& flat, const ImageSteps& steps, const at::Tensor& keys,
                   int64_t width) {
  const int64_t count = flat.size(0);
  const auto range = [&](int64_t end) { return at::arange(end, flat.options().dtype(at::kLong)); };
  const auto choose = [&](int64_t draw, int64_t choices) {
    if (!keys.defined()) return range(1).add_((choices - 1) / 2).expand({count, 1});
    return (DropoutBits(range(width) * ImageSteps::kDraws + draw, keys.narrow(1, 0, 1),
                        keys.narrow(1, 1, 1)) %
            choices)
        .view({count, 1});
  };
  const int64_t margin = steps.padding;
  const at::Tensor padded =
      at::constant_pad_nd(flat.view({count, steps.channels, steps.image.height, steps.image.width}),
                          {margin, margin, margin, margin});
  at::Tensor across = range(steps.window.width);
  if (steps.flips) across = at::where(choose(2, 2) == 1, across.flip(0), across);
  const at::Tensor lines = choose(0, steps.Places().height) + range(steps.window.height);
  const at::Tensor columns = choose(1, steps.Places().width) + across;
  const at::Tensor pixels =
      (lines.unsqueeze(2) * padded.size(3) + columns.unsqueeze(1)).view({count, 1, -1});
  at::Tensor images =
      padded.flatten(2).gather(2, pixels.expand({-1, steps.channels, -1})).flatten(1);
  if (!steps.standardizes) return images;
  images = images - images.mean(1, /*keepdim=*/true);
  return images /
         images.square().mean(1, /*keepdim=*/true).sqrt().clamp_min(steps.LeastDeviation());
}

}  // namespace

DeviceTable::DeviceTable(const Job& job, const Table& table, int64_t window, Device& device)
    : device_(&device),
      window_(window),
      host_x_(HostView(table.x.bytes.data(), {table.rows, table.features},
                       table.x.type == DType::kU8 ? at::kByte : at::kFloat)),
      host_y_(HostView(table.y.data(), {table.rows, table.targets}, at::kFloat)),
      shift_(
          device.Upload(HostView(job.store.feature_shift().data(), {table.features}, at::kFloat))),
      scale_(
          device.Upload(HostView(job.store.feature_scale().data(), {table.features}, at::kFloat))),
      example_shape_(job.model.input_shape().begin(), job.model.input_shape().end()) {
  if (job.Augments() || job.experiment.data().images().standardize()) images_.emplace(job);
  const auto place = [&](const at::Tensor& host) {
    return window == 0 ? device.Upload(host)
                       : host.new_empty({window, host.size(1)}, device.torch());
  };
  x_ = place(host_x_);
  y_ = place(host_y_);
}

void DeviceTable::Admit(absl::Span<const int32_t> rows, int64_t* places) {
  if (window_ == 0) {
    std::ranges::copy(rows, places);
  } else {
    std::iota(places, places + rows.size(), std::ssize(admitted_));
    admitted_.insert(admitted_.end(), rows.begin(), rows.end());
  }
}

void DeviceTable::Flush() {
  if (admitted_.empty()) return;
  // Taken first, so that running out of memory below leaves the window empty.
  const std::vector<int32_t> admitted = std::exchange(admitted_, {});
  const at::Tensor rows = HostView(admitted.data(), {std::ssize(admitted)}, at::kInt);
  x_.narrow(0, 0, rows.numel()).copy_(device_->Upload(host_x_.index_select(0, rows)));
  y_.narrow(0, 0, rows.numel()).copy_(device_->Upload(host_y_.index_select(0, rows)));
}

at::Tensor DeviceTable::Examples(const at::Tensor& rows, const at::Tensor& keys) const {
  at::Tensor x = x_.index_select(0, rows.flatten()).sub(shift_).mul_(scale_);
  if (images_) x = Changed(x, *images_, keys, rows.size(-1));
  return x.view(Joined(rows.sizes(), example_shape_));
}

at::Tensor DeviceTable::Targets(const at::Tensor& rows) const {
  return y_.index_select(0, rows.flatten()).view(Joined(rows.sizes(), {y_.size(1)}));
}

}  // namespace fedflock
