#include "worker/engine/user/user_function.h"

#include <algorithm>

#include "common/model/operators.h"
#include "common/user_method.h"
#include "worker/engine/torch/arguments.h"
#include "worker/engine/torch/vmap_scope.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

bool IsSingle(const pb::Argument& argument) {
  return argument.literal().shape().empty() &&
         std::ranges::all_of(argument.list().items(), IsSingle);
}

bool IsElementwise(const pb::Function& function) {
  const auto acts_by_element = [](const pb::Node& node) {
    const std::string_view name = BaseName(node.op());
    const bool keeps_places = name == "to" || name == "detach" || name == "where" ||
                              name == "zeros_like" || name == "ones_like";
    // A function that reads a vector's size would count the padding.
    if (node.op().starts_with("number::") ||
        !(keeps_places || FindOperator(node.op()).hasTag(at::Tag::pointwise)))
      return false;
    return std::ranges::all_of(node.arguments(),
                               [](const auto& entry) { return IsSingle(entry.second); });
  };
  const auto is_vector_or_number = [](const pb::Function::Port& input) {
    return input.sizes_size() == (input.is_vector() ? 1 : 0);
  };
  return std::ranges::all_of(function.graph().nodes(), acts_by_element) &&
         std::ranges::all_of(function.inputs(), is_vector_or_number);
}

}  // namespace

VectorOrder::VectorOrder(const StateLayout& layout, Device& device) {
  std::vector<int32_t> offsets;
  for (const TensorPlace& place : layout.places()) {
    if (place.role == pb::StateTensor::PARAMETER)
      std::ranges::copy(place.Offsets(), std::back_inserter(offsets));
  }
  std::vector<int32_t> numbers(layout.parameter_size(), -1);
  for (int32_t number = 0; number < std::ssize(offsets); ++number)
    numbers[offsets[number]] = number;
  std::vector<int64_t> padding;
  for (int64_t offset = 0; offset < std::ssize(numbers); ++offset) {
    if (numbers[offset] >= 0) continue;
    numbers[offset] = 0;
    padding.push_back(offset);
  }
  offsets_ = UploadAll(offsets, device);
  numbers_ = UploadAll(numbers, device);
  padding_ = UploadAll(padding, device);
}

at::Tensor VectorOrder::Gather(const at::Tensor& vectors, const at::Tensor& places) {
  if (!vectors.is_cpu() || vectors.stride(-1) != 1) return vectors.index_select(-1, places);
  Shape shape = vectors.sizes().vec();
  shape.back() = places.numel();
  at::Tensor result = vectors.new_empty(shape);
  const at::Tensor rows = vectors.dim() == 1 ? vectors.unsqueeze(0) : vectors;
  for (int64_t row = 0; row < rows.size(0); ++row) {
    FlatKernels::Get().Gather(rows.const_data_ptr<float>() + row * rows.stride(0),
                              places.const_data_ptr<int32_t>(),
                              result.data_ptr<float>() + row * places.numel(), places.numel());
  }
  return result;
}

UserFunction::UserFunction(const pb::Function& function, std::shared_ptr<const VectorOrder> order,
                           at::Device device)
    : function_(function),
      order_(std::move(order)),
      runner_(function, device),
      elementwise_(IsElementwise(function)) {}

std::vector<at::Tensor> UserFunction::Gather(Inputs inputs) const {
  std::vector<at::Tensor> tensors;
  for (const pb::Function::Port& input : function_.inputs()) {
    const at::Tensor tensor = inputs(input.name());
    TORCH_CHECK(tensor.defined() && tensor.dim() >= input.sizes_size(), "the method's `",
                function_.name(), "` has no argument `", input.name(), "` of that shape");
    // The planner has checked all but the number of rows, which changes.
    if (input.sizes_size() > (input.is_vector() ? 1 : 0)) {
      const int64_t rows = tensor.size(tensor.dim() - input.sizes_size());
      const pb::Function::Bounds& bounds = input.sizes(0);
      TORCH_CHECK(rows >= bounds.least() && rows <= bounds.most(), "the method's `",
                  function_.name(), "` holds only for ",
                  rows < bounds.least() ? "at least " : "at most ",
                  rows < bounds.least() ? bounds.least() : bounds.most(), " rows of `",
                  input.name(), "`, and got ", rows);
    }
    tensors.push_back(input.is_vector() && !elementwise_ ? order_->ToUser(tensor) : tensor);
  }
  return tensors;
}

std::vector<at::Tensor> UserFunction::Finish(std::vector<at::Tensor> results) const {
  for (int i = 0; i < function_.outputs_size(); ++i) {
    if (!function_.outputs(i).is_vector()) continue;
    at::Tensor& result = results[i];
    TORCH_CHECK(result.dim() > 0 && result.dim() <= 2 &&
                    (elementwise_ || result.size(-1) == order_->size()),
                "the method's `", function_.name(), "` must return `", function_.outputs(i).name(),
                "` as a vector of ", order_->size(), " values, and gave the shape ",
                result.sizes());
    // An input that is passed on needs no clearing, and other threads may be reading it.
    const bool is_input = Reads(&function_, function_.graph().results(i));
    if (!elementwise_ || !is_input)
      result = elementwise_ ? order_->ClearPadding(result) : order_->ToEngine(result);
  }
  return results;
}

std::vector<at::Tensor> UserFunction::Call(Inputs inputs) const {
  return Finish(runner_.Results({.state = Gather(inputs)}));
}

std::vector<at::Tensor> UserFunction::CallForEach(int64_t clients, Inputs inputs) const {
  std::vector<at::Tensor> tensors = Gather(inputs);
  const auto map_rows = [&](auto change) {
    for (int i = 0; i < function_.inputs_size(); ++i) {
      if (tensors[i].dim() > function_.inputs(i).sizes_size()) tensors[i] = change(tensors[i]);
    }
  };
  std::vector<at::Tensor> results;
  if (clients == 1) {
    map_rows([](const at::Tensor& rows) { return rows.squeeze(0); });
    results = runner_.Results({.state = tensors});
    for (at::Tensor& result : results) result = result.unsqueeze(0);
  } else {
    const VmapScope vmap(clients);
    const auto spread = [&](const at::Tensor& tensor) { return vmap.Spread(tensor, clients); };
    map_rows([&](const at::Tensor& rows) { return vmap.Wrap(rows); });
    results = runner_.Results({.state = tensors, .spread = spread});
    for (at::Tensor& result : results) result = VmapScope::Unwrap(spread(result));
  }
  return Finish(std::move(results));
}

}  // namespace fedflock
