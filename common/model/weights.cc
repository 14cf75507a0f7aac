#include "common/model/weights.h"

#include <hwy/base.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/data/stored_vectors.h"
#include "common/random.h"
#include "common/spelling.h"

namespace fedflock {
namespace {

bool IsInteger(const pb::StateTensor& tensor) {
  return tensor.role() == pb::StateTensor::INTEGER_BUFFER;
}

// Calls `use` with a value of the type.
template <typename Use>
void WithType(DType type, Use use) {
  switch (type) {
    case DType::kF64:
      return use(double{});
    case DType::kF32:
      return use(float{});
    case DType::kF16:
      return use(hwy::float16_t{});
    case DType::kBF16:
      return use(hwy::bfloat16_t{});
    case DType::kI64:
      return use(int64_t{});
    case DType::kI32:
      return use(int32_t{});
    case DType::kI16:
      return use(int16_t{});
    case DType::kI8:
      return use(int8_t{});
    default:
      return use(uint8_t{});
  }
}

// `to` has room for all of `from`. Neither need be aligned.
template <typename To, typename From>
void Convert(std::string_view from, void* to) {
  for (size_t i = 0; i < from.size() / sizeof(From); ++i) {
    From value;
    hwy::CopyBytes<sizeof value>(from.data() + i * sizeof value, &value);
    const To converted = hwy::ConvertScalarTo<To>(value);
    hwy::CopyBytes<sizeof converted>(&converted, static_cast<char*>(to) + i * sizeof converted);
  }
}

template <typename Held>
void Read(const TensorView& view, std::vector<Held>& values) {
  values.resize(ElementCount(view.shape));
  WithType(view.type,
           [&]<typename Stored>(Stored) { Convert<Held, Stored>(view.bytes, values.data()); });
}

// Values of another type than they are held in are converted into `storage`.
template <typename Held>
TensorView ViewOf(const std::vector<Held>& values, const pb::StateTensor& tensor, Shape shape,
                  std::string& storage) {
  const std::optional<DType> type = DTypeNamed(tensor.stored_type());
  if (!type) return {TypeOf<Held>(), std::move(shape), BytesOf<Held>(values)};
  storage.resize(values.size() * ElementBytes(*type));
  WithType(*type, [&]<typename Stored>(Stored) {
    Convert<Stored, Held>(BytesOf<Held>(values), storage.data());
  });
  return {*type, std::move(shape), storage};
}

}  // namespace

bool IsFloat(DType type) { return DTypeName(type).contains('F'); }

absl::StatusOr<TensorValues> ReadTensor(const pb::StateTensor& tensor, const TensorView& view) {
  if (!std::ranges::equal(view.shape, tensor.shape())) {
    return BadInput("expected the shape ", ShapeText(tensor.shape()), ", found ",
                    ShapeText(view.shape));
  }
  if (IsInteger(tensor) == IsFloat(view.type)) {
    return BadInput("expected ", IsInteger(tensor) ? "integers" : "floats", ", found ",
                    DTypeName(view.type));
  }
  TensorValues values;
  IsInteger(tensor) ? Read(view, values.integers) : Read(view, values.floats);
  if (tensor.is_frozen() && tensor.role() != pb::StateTensor::PARAMETER) return values;
  for (size_t i = 0; i < values.floats.size(); ++i) {
    if (std::isfinite(values.floats[i])) continue;
    return BadInput("expected finite numbers, found ", values.floats[i], " at element ", i);
  }
  return values;
}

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

absl::StatusOr<Weights> ParseWeights(const pb::ModelGraph& model, std::string_view safetensors,
                                     Weights others) {
  ASSIGN_OR_RETURN(const TensorFile file, ParseSafetensors(safetensors));
  std::vector<std::string> names;
  for (const pb::StateTensor& tensor : model.state()) {
    names.push_back(tensor.name());
    names.insert(names.end(), tensor.aliases().begin(), tensor.aliases().end());
  }
  for (const auto& [name, view] : file.tensors) {
    if (std::ranges::contains(names, name)) continue;
    return BadInput("the model has no tensor `", name, "`; ", SuggestName(name, names));
  }
  Weights weights;
  for (const pb::StateTensor& tensor : model.state()) {
    auto found = file.tensors.find(tensor.name());
    for (const std::string& alias : tensor.aliases()) {
      if (found == file.tensors.end()) found = file.tensors.find(alias);
    }
    if (found == file.tensors.end() && tensor.is_hidden() && !others.empty()) {
      weights.push_back(std::move(others[weights.size()]));
      continue;
    }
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
  std::vector<std::string> converted(model.state_size());
  for (int i = 0; i < model.state_size(); ++i) {
    const pb::StateTensor& tensor = model.state(i);
    Shape shape = leading;
    shape.insert(shape.end(), tensor.shape().begin(), tensor.shape().end());
    file.tensors[tensor.name()] = IsInteger(tensor)
                                      ? ViewOf(weights[i].integers, tensor, shape, converted[i])
                                      : ViewOf(weights[i].floats, tensor, shape, converted[i]);
  }
  return PutTensors(file, blobs);
}

}  // namespace fedflock
