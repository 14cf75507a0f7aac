#include "worker/gossip/node_mean.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/zeros.h>

#include <bit>
#include <cmath>

namespace fedflock {
namespace {

// Sums over all nodes stay below 2^kSumBits.
constexpr int kSumBits = 62;

class Averager {
 public:
  Averager(const RowContext& context, ModelRows& rows, absl::Span<const int32_t> own_rows,
           Collective& collective)
      : format_(context.format),
        layout_(format_.layout()),
        device_(context.device),
        rows_(rows),
        own_rows_(own_rows),
        collective_(collective),
        longs_(at::dtype(at::kLong).device(device_.torch())) {}

  absl::StatusOr<NodeMean> Run(int64_t nodes) {
    ASSIGN_OR_RETURN(const ModelState largest, Largest());
    const at::Tensor scales = Scales(largest.floats, nodes);
    const at::Tensor sums = at::zeros({layout_.float_size()}, longs_);
    ForEachStack([&](const ModelState& some) {
      sums.add_(some.floats.to(at::kDouble).mul_(scales).round_().to(at::kLong).sum(0));
    });
    RETURN_IF_ERROR(Sum(sums));
    NodeMean mean{at::zeros({1, format_.size()}, longs_.dtype(at::kFloat))};
    const ModelState state = format_.StatesOf(mean.row);
    state.floats.copy_(sums.to(at::kDouble) / scales / nodes);
    state.integers.copy_(largest.integers);
    mean.squared_distances = Distances(state.floats);
    return mean;
  }

 private:
  template <typename Use>
  void ForEachStack(Use use) {
    for (size_t first = 0; first < own_rows_.size(); first += rows_.rows_at_once())
      use(format_.StatesOf(rows_.Read(own_rows_.subspan(first, rows_.rows_at_once()))));
  }

  absl::Status Sum(const at::Tensor& values) {
    RETURN_IF_ERROR(collective_.AllReduce(values));
    return collective_.Wait();
  }

  // Over all nodes, on the host: the largest magnitude in each tensor of floats, and each integer's
  // largest value.
  absl::StatusOr<ModelState> Largest() {
    at::Tensor floats = at::zeros({layout_.float_size()}, longs_.dtype(at::kFloat));
    at::Tensor integers = at::full({layout_.integer_size()}, INT64_MIN, longs_);
    ForEachStack([&](const ModelState& some) {
      floats = at::maximum(floats, some.floats.abs().amax(0));
      if (integers.numel() > 0) integers = at::maximum(integers, some.integers.amax(0));
    });
    std::vector<at::Tensor> parts;
    for (const TensorPlace& place : layout_.places()) {
      if (!place.is_integer())
        parts.push_back(floats.narrow(0, place.offset, place.extent).amax(0, true));
    }
    const int64_t tensors = std::ssize(parts);
    // Magnitudes order as their bits do. Each worker fills its own row, so the sum gathers them.
    const at::Tensor all = at::zeros({collective_.size(), tensors + integers.numel()}, longs_);
    all[collective_.rank()].copy_(at::cat({at::cat(parts).view(at::kInt).to(at::kLong), integers}));
    RETURN_IF_ERROR(Sum(all));
    const at::Tensor largest = device_.Download(all.amax(0)).Wait();
    return ModelState{largest.narrow(0, 0, tensors).to(at::kInt).view(at::kFloat),
                      largest.narrow(0, tensors, integers.numel())};
  }

  // A power of two for each float.
  at::Tensor Scales(const at::Tensor& magnitudes, int64_t nodes) const {
    const at::Tensor scales = at::zeros({layout_.float_size()}, at::kDouble);
    const float* magnitude = magnitudes.const_data_ptr<float>();
    for (const TensorPlace& place : layout_.places()) {
      if (place.is_integer()) continue;
      int bits = 0;
      std::frexp(*magnitude++, &bits);
      bits += std::bit_width(static_cast<uint64_t>(nodes));
      std::fill_n(scales.data_ptr<double>() + place.offset, place.extent,
                  std::ldexp(1.0, kSumBits - bits));
    }
    return device_.Upload(scales);
  }

  Tally Distances(const at::Tensor& mean) {
    std::vector<PendingCopy> sums;
    ForEachStack([&](const ModelState& some) {
      const at::Tensor offsets = some.floats.sub_(mean).narrow(1, 0, layout_.parameter_size());
      offsets.slice(1, format_.private_begin(), format_.private_end()).zero_();
      sums.push_back(device_.Download(offsets.to(at::kDouble).square_().sum(1)));
    });
    Tally tally;
    for (const PendingCopy& some : sums) {
      for (const double sum :
           absl::MakeSpan(some.Wait().const_data_ptr<double>(), some.host.numel()))
        tally.Add(sum);
    }
    return tally;
  }

  const RowFormat& format_;
  const StateLayout& layout_;
  Device& device_;
  ModelRows& rows_;
  const absl::Span<const int32_t> own_rows_;
  Collective& collective_;
  const at::TensorOptions longs_;
};

}  // namespace

absl::StatusOr<NodeMean> MeanOfNodes(const RowContext& context, ModelRows& rows,
                                     absl::Span<const int32_t> own_rows, int64_t nodes,
                                     Collective& collective) {
  return Averager(context, rows, own_rows, collective).Run(nodes);
}

}  // namespace fedflock
