#include "worker/engine/torch/arguments.h"

#include <ATen/core/jit_type.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <cmath>
#include "absl/strings/str_split.h"

namespace fedflock {
namespace {

c10::TypePtr WithoutOptional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional == nullptr ? type : optional->getElementType();
}

double RealOf(const c10::IValue& number) { return number.toScalar().toDouble(); }

// As Python's bindings convert it.
c10::IValue Converted(c10::IValue value, const c10::TypePtr& wanted) {
  if (!value.isScalar()) return value;
  const c10::TypePtr type = WithoutOptional(wanted);
  if (type->kind() == c10::TypeKind::FloatType) return RealOf(value);
  if (type->kind() != c10::TypeKind::TensorType) return value;
  // A wrapped number takes the type of the other operands, on any device.
  at::Tensor tensor = at::scalar_tensor(value.toScalar(), value.toScalar().type());
  tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

c10::IValue Box(const pb::Argument& argument, const c10::TypePtr& type, at::Device device,
                absl::FunctionRef<c10::IValue(const std::string&)> value_of) {
  switch (argument.value_case()) {
    case pb::Argument::kTensor:
      return value_of(argument.tensor());
    case pb::Argument::kNumber:
      return Converted(value_of(argument.number()), type);
    case pb::Argument::kInteger:
      return Converted(argument.integer(), type);
    case pb::Argument::kReal:
      return Converted(argument.real(), type);
    case pb::Argument::kFlag:
      return Converted(argument.flag(), type);
    case pb::Argument::kText:
      return argument.text();
    case pb::Argument::kLiteral: {
      const pb::Argument::Literal& literal = argument.literal();
      const at::Tensor host =
          at::empty({literal.shape().data(), static_cast<size_t>(literal.shape_size())},
                    static_cast<at::ScalarType>(literal.type()));
      TORCH_CHECK(host.nbytes() == literal.values().size(), "a constant of the method is damaged");
      std::ranges::copy(literal.values(), static_cast<char*>(host.data_ptr()));
      return host.to(device);
    }
    case pb::Argument::kDevice:
      return device;
    case pb::Argument::kIntegers:
    case pb::Argument::kList: {
      const c10::TypePtr item_type =
          WithoutOptional(type)->expect<c10::ListType>()->getElementType();
      c10::impl::GenericList items(item_type);
      for (const int64_t item : argument.integers().values())
        items.push_back(Converted(item, item_type));
      for (const pb::Argument& item : argument.list().items())
        items.push_back(Box(item, item_type, device, value_of));
      return items;
    }
    default:
      return {};
  }
}

}  // namespace

c10::IValue BoxArgument(const pb::Argument& argument, const c10::Argument& formal,
                        at::Device device,
                        absl::FunctionRef<c10::IValue(const std::string&)> value_of) {
  return Box(argument, formal.type(), device, value_of);
}

c10::OperatorHandle FindOperator(std::string_view op) {
  const std::pair<std::string, std::string> name =
      absl::StrSplit(op.substr(op.rfind(':') + 1), '.');
  return c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name.first).c_str(),
                                                        name.second.c_str());
}

c10::IValue ComputeNumber(std::string_view name, const c10::IValue& a, const c10::IValue& b) {
  if (name == "size") return a.toTensor().size(b.toInt());
  if (name == "numel") return a.toTensor().numel();
  // Sizes are far below where doubles lose whole numbers.
  const double x = RealOf(a);
  if (name == "float") return x;
  if (name == "neg") return a.isInt() ? c10::IValue(-a.toInt()) : -x;
  if (b.isNone())
    return static_cast<int64_t>(name == "ceil" ? std::ceil(x)
                                               : (name == "floor" ? std::floor(x) : x));
  const double y = RealOf(b);
  if (name == "truediv") return x / y;
  double result = x + y;
  if (name == "sub") result = x - y;
  if (name == "mul") result = x * y;
  if (name == "floordiv") result = std::floor(x / y);
  if (name == "mod") result = x - y * std::floor(x / y);
  if (name == "pow") result = std::pow(x, y);
  if (name == "max") result = std::max(x, y);
  if (name == "min") result = std::min(x, y);
  return a.isInt() && b.isInt() && result == std::floor(result)
             ? c10::IValue(static_cast<int64_t>(result))
             : result;
}

}  // namespace fedflock
