#include "worker/federated/update_space.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/bitwise_right_shift.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <numbers>

#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

template <typename T, typename Measure>
at::Tensor MeasureRows(const at::Tensor& rows, Measure measure) {
  at::Tensor column = at::empty({rows.size(0), 1}, c10::CppTypeToScalarType<T>::value);
  for (int64_t row = 0; row < rows.size(0); ++row)
    column.data_ptr<T>()[row] = measure(rows.const_data_ptr<float>() + row * rows.stride(0));
  return column;
}

}  // namespace

UpdateSpace::UpdateSpace(const Job& job, const StateLayout& layout, Device& device, bool on_host)
    : device_(device), on_host_(on_host) {
  if (!job.experiment.has_privacy() && job.experiment.federated().compression().has_none() &&
      !job.experiment.has_method())
    return;
  const pb::ModelGraph& model = job.model;
  std::vector<int32_t> numbers(layout.parameter_size(), -1);
  int32_t next = 0;
  for (int i = 0; i < model.state_size(); ++i) {
    if (model.state(i).role() != pb::StateTensor::PARAMETER || model.state(i).is_private())
      continue;
    for (const int32_t offset : layout.places()[i].Offsets()) numbers[offset] = next++;
  }
  numbers_ = UploadAll(numbers, device).to(on_host ? at::kInt : at::kLong);
  mask_ = (numbers_ >= 0).to(at::kFloat);
}

at::Tensor UpdateSpace::Column(absl::Span<const int64_t> positions,
                               absl::FunctionRef<double(int64_t)> value) const {
  const at::Tensor column = at::empty({std::ssize(positions), 1}, at::kFloat);
  std::ranges::transform(positions, column.data_ptr<float>(),
                         [&](int64_t position) { return static_cast<float>(value(position)); });
  return device_.Upload(column);
}

at::Tensor UpdateSpace::Norms(const at::Tensor& updates) const {
  if (!on_host_) return at::linalg_vector_norm(updates, 2, 1, /*keepdim=*/true, at::kDouble);
  return MeasureRows<double>(updates, [&](const float* row) {
    return std::sqrt(FlatKernels::Get().SquaredDistance(row, nullptr, updates.size(1)));
  });
}

at::Tensor UpdateSpace::Largest(const at::Tensor& rows) const {
  if (!on_host_) return rows.abs().amax(1, /*keepdim=*/true);
  return MeasureRows<float>(rows, [&](const float* row) {
    return FlatKernels::Get().LargestChange(row, nullptr, rows.size(1));
  });
}

at::Tensor UpdateSpace::Uniforms(absl::Span<const uint64_t> keys) const {
  const int64_t width = numbers_.numel();
  if (on_host_) {
    at::Tensor uniforms = at::empty({std::ssize(keys), width}, at::kFloat);
    for (int64_t row = 0; row < std::ssize(keys); ++row)
      FlatKernels::Get().Uniforms(numbers_.const_data_ptr<int32_t>(), keys[row],
                                  uniforms.data_ptr<float>() + row * width, width);
    return uniforms;
  }
  std::vector<int64_t> halves;
  for (const uint64_t key : keys)
    halves.insert(halves.end(),
                  {static_cast<int64_t>(key & UINT32_MAX), static_cast<int64_t>(key >> 32)});
  const at::Tensor pairs = UploadAll(halves, device_).view({-1, 2});
  const at::Tensor bits = DropoutBits(numbers_, pairs.narrow(1, 0, 1), pairs.narrow(1, 1, 1));
  return Midpoint(at::bitwise_right_shift(bits, 1).to(at::kFloat));
}

void UpdateSpace::AddNoise(const at::Tensor& updates, absl::Span<RandomStream> streams,
                           double deviation) const {
  if (on_host_) {
    for (int64_t row = 0; row < std::ssize(streams); ++row) {
      FlatKernels::Get().AddNoise(
          numbers_.const_data_ptr<int32_t>(), {streams[row].Bits(), streams[row].Bits()},
          static_cast<float>(deviation), updates.data_ptr<float>() + row * updates.stride(0),
          updates.size(1));
    }
    return;
  }
  const auto draw = [&] {
    std::vector<uint64_t> keys(streams.size());
    std::ranges::transform(streams, keys.begin(), &RandomStream::Bits);
    return Uniforms(keys);
  };
  // The Box-Muller transform.
  const at::Tensor radius = draw().log_().mul_(-2).sqrt_().mul_(mask_);
  updates.addcmul_(radius, draw().mul_(2 * std::numbers::pi).cos_(), deviation);
}

at::Tensor UpdateSpace::UserDraws(std::string_view name, int64_t seed, int64_t round,
                                  absl::Span<const int64_t> clients) const {
  const bool normal = name == "noise";
  std::vector<RandomStream> streams;
  std::vector<uint64_t> keys;
  for (const int64_t client : clients) {
    streams.push_back({seed, Purpose::kUserDraws, {round, client, normal ? 1 : 0}});
    keys.push_back(streams.back().Bits());
  }
  if (!normal) return Uniforms(keys).mul_(mask_);
  at::Tensor noise = mask_.new_zeros({std::ssize(clients), mask_.numel()});
  AddNoise(noise, absl::MakeSpan(streams), 1);
  return noise;
}

void ClientFlags::Reset(int64_t clients) {
  flags_ = at::zeros({clients, 1}, at::dtype(at::kBool).device(device_.torch()));
}

std::vector<bool> ClientFlags::Read() const {
  const at::Tensor host = device_.Download(flags_).Wait();
  std::vector<bool> flags(host.const_data_ptr<bool>(), host.const_data_ptr<bool>() + host.numel());
  return flags;
}

}  // namespace fedflock
