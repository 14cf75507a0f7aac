#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "absl/functional/function_ref.h"
#include "proto/graph.pb.h"

namespace fedflock {

// `argument` as the dispatcher takes it for `formal`. `value_of` gives what a name stands for.
c10::IValue BoxArgument(const pb::Argument& argument, const c10::Argument& formal,
                        at::Device device,
                        absl::FunctionRef<c10::IValue(const std::string&)> value_of);

// An operator of the space `number`, by its base name, with Python's rules.
c10::IValue ComputeNumber(std::string_view name, const c10::IValue& a, const c10::IValue& b);

// By the name that a node has for it.
c10::OperatorHandle FindOperator(std::string_view op);

}  // namespace fedflock
