#include "worker/flat/state.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/sign.h>
#include <ATen/ops/sqrt.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

namespace fedflock {
namespace {

// `values` as a tensor of the place's sizes, without a copy.
at::Tensor Wrap(TensorValues& values, const TensorPlace& place) {
  const Shape& sizes = place.arrangement.sizes;
  return place.is_integer() ? at::from_blob(values.integers.data(), sizes, at::kLong)
                            : at::from_blob(values.floats.data(), sizes, at::kFloat);
}

}  // namespace

ModelState ModelState::Zeros(const StateLayout& layout, at::Device device, Shape leading) {
  leading.push_back(layout.float_size());
  ModelState state{at::zeros(leading, at::dtype(at::kFloat).device(device))};
  leading.back() = layout.integer_size();
  state.integers = at::zeros(leading, at::dtype(at::kLong).device(device));
  return state;
}

ModelState ModelState::From(const Weights& weights, const StateLayout& layout, Device& device) {
  const ModelState host = Zeros(layout, at::kCPU);
  for (size_t i = 0; i < weights.size(); ++i) {
    TensorValues values = weights[i];
    host.View(layout.places()[i]).copy_(Wrap(values, layout.places()[i]));
  }
  return {device.Upload(host.floats), device.Upload(host.integers)};
}

Weights ModelState::ToWeights(const StateLayout& layout, Device& device) const {
  const ModelState host{device.Download(floats).Wait(), device.Download(integers).Wait()};
  Weights weights;
  for (const TensorPlace& place : layout.places()) {
    TensorValues& values = weights.emplace_back();
    const int64_t count = ElementCount(place.arrangement.sizes);
    place.is_integer() ? values.integers.resize(count) : values.floats.resize(count);
    Wrap(values, place).copy_(host.View(place));
  }
  return weights;
}

at::Tensor ModelState::View(const TensorPlace& place) const {
  return ViewIn(place.is_integer() ? integers : floats, place);
}

at::Tensor ViewIn(const at::Tensor& flat, const TensorPlace& place) {
  Shape sizes = place.arrangement.sizes;
  Shape strides = place.arrangement.strides;
  if (flat.dim() == 2) {
    sizes.insert(sizes.begin(), flat.size(0));
    strides.insert(strides.begin(), flat.stride(0));
  }
  return flat.as_strided(sizes, strides, flat.storage_offset() + place.offset);
}

void StepTensors(const UpdateRule& rule, const StepSize<at::Tensor>& size,
                 const at::Tensor& gradient, at::Tensor weights, at::Tensor first,
                 at::Tensor second, const at::Tensor& skip) {
  // The step is always computed, so that the host need not wait to decide.
  std::vector<std::pair<at::Tensor, at::Tensor>> before;
  for (const at::Tensor& tensor : {weights, first, second}) {
    if (skip.defined() && tensor.defined()) before.emplace_back(tensor, tensor.clone());
  }
  WithKind(rule.kind, [&]<UpdateRule::Kind kKind>() {
    Descend<kKind>(rule, size, gradient, weights, first, second);
  });
  for (const auto& [tensor, old] : before) tensor.copy_(at::where(skip, old, tensor));
}

}  // namespace fedflock
