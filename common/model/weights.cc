#include "common/model/weights.h"

#include <hwy/base.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/data/safetensors.h"
#include "common/random.h"
#include "common/spelling.h"

namespace fedflock {
namespace {

bool IsInteger(const pb::StateTensor& tensor) {
  return tensor.role() == pb::StateTensor::INTEGER_BUFFER;
}

template <typename To, typename From>
std::vector<To> Convert(const TensorView& view) {
  std::vector<To> values(view.bytes.size() / sizeof(From));
  for (size_t i = 0; i < values.size(); ++i) {
    From value;
    hwy::CopyBytes<sizeof value>(view.bytes.data() + i * sizeof value, &value);
    values[i] = hwy::ConvertScalarTo<To>(value);
  }
  return values;
}

absl::StatusOr<TensorValues> ReadTensor(const pb::StateTensor& tensor, const TensorView& view) {
  if (!std::ranges::equal(view.shape, tensor.shape())) {
    return BadInput("expected the shape ", ShapeText(tensor.shape()), ", found ",
                    ShapeText(view.shape));
  }
  TensorValues values;
  if (IsInteger(tensor)) {
    if (view.type == DType::kI64) values.integers = Convert<int64_t, int64_t>(view);
    if (view.type == DType::kI32) values.integers = Convert<int64_t, int32_t>(view);
  } else {
    if (view.type == DType::kF32) values.floats = Convert<float, float>(view);
    if (view.type == DType::kF64) values.floats = Convert<float, double>(view);
    if (view.type == DType::kF16) values.floats = Convert<float, hwy::float16_t>(view);
    if (view.type == DType::kBF16) values.floats = Convert<float, hwy::bfloat16_t>(view);
  }
  if (values.floats.empty() && values.integers.empty()) {
    return BadInput("expected ", IsInteger(tensor) ? "integers" : "floats", ", found ",
                    DTypeName(view.type));
  }
  for (size_t i = 0; i < values.floats.size(); ++i) {
    if (std::isfinite(values.floats[i])) continue;
    return BadInput("expected finite numbers, found ", values.floats[i], " at element ", i);
  }
  return values;
}

}  // namespace

Weights DrawWeights(const pb::ModelGraph& model, int64_t seed, std::optional<int64_t> node) {
  Weights weights(model.state_size());
  for (int i = 0; i < model.state_size(); ++i) {
    const pb::StateTensor& tensor = model.state(i);
    const int64_t count = ElementCount(tensor.shape());
    if (IsInteger(tensor)) {
      weights[i].integers.assign(count, static_cast<int64_t>(tensor.constant()));
      continue;
    }
    RandomStream random = node ? RandomStream(seed, Purpose::kNodeWeights, {*node, i})
                               : RandomStream(seed, Purpose::kInitialWeights, {i});
    weights[i].floats.resize(count);
    std::ranges::generate(weights[i].floats, [&] {
      if (tensor.has_uniform_bound()) return (2 * random.Uniform() - 1) * tensor.uniform_bound();
      if (tensor.has_normal_deviation()) return random.Normal() * tensor.normal_deviation();
      if (tensor.has_uniform_limit()) return random.Uniform() * tensor.uniform_limit();
      return tensor.constant();
    });
  }
  return weights;
}

absl::StatusOr<Weights> ParseWeights(const pb::ModelGraph& model, std::string_view safetensors) {
  ASSIGN_OR_RETURN(const TensorFile file, ParseSafetensors(safetensors));
  std::vector<std::string> names;
  for (const pb::StateTensor& tensor : model.state()) names.push_back(tensor.name());
  for (const auto& [name, view] : file.tensors) {
    if (std::ranges::find(names, name) != names.end()) continue;
    return BadInput("the model has no tensor `", name, "`; ", SuggestName(name, names));
  }
  Weights weights;
  for (const pb::StateTensor& tensor : model.state()) {
    const auto found = file.tensors.find(tensor.name());
    if (found == file.tensors.end()) {
      return BadInput("expected a tensor `", tensor.name(), "`, found none");
    }
    ASSIGN_OR_RETURN(weights.emplace_back(),
                     Prefixed(tensor.name(), ReadTensor(tensor, found->second)));
  }
  return weights;
}

absl::StatusOr<std::string> PutWeights(const pb::ModelGraph& model, const Weights& weights,
                                       const BlobStore& blobs, const Shape& leading) {
  TensorFile file;
  file.metadata["format"] = "pt";
  for (int i = 0; i < model.state_size(); ++i) {
    const pb::StateTensor& tensor = model.state(i);
    Shape shape = leading;
    shape.insert(shape.end(), tensor.shape().begin(), tensor.shape().end());
    file.tensors[tensor.name()] =
        IsInteger(tensor) ? TensorView{DType::kI64, shape, BytesOf<int64_t>(weights[i].integers)}
                          : TensorView{DType::kF32, shape, BytesOf<float>(weights[i].floats)};
  }
  return PutTensors(file, blobs);
}

}  // namespace fedflock
