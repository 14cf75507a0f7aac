#include "common/user_method.h"

#include <algorithm>

namespace fedflock {

const pb::Function* FindFunction(const pb::UserMethod& method, std::string_view name) {
  const auto found = std::ranges::find(method.functions(), name, &pb::Function::name);
  return found == method.functions().end() ? nullptr : &*found;
}

std::vector<const pb::Function*> MetricsOf(const pb::UserMethod& method) {
  std::vector<const pb::Function*> metrics;
  for (const pb::Function& function : method.functions()) {
    if (function.name().starts_with(kMetricPrefix)) metrics.push_back(&function);
  }
  return metrics;
}

bool Reads(const pb::Function* function, std::string_view input) {
  return function != nullptr &&
         std::ranges::contains(function->inputs(), input, &pb::Function::Port::name);
}

bool Returns(const pb::Function* function, std::string_view output) {
  return function != nullptr &&
         std::ranges::contains(function->outputs(), output, &pb::Function::Port::name);
}

bool ActsInRounds(const pb::UserMethod& method) {
  return HasFunction(method, "correct") || HasFunction(method, "send") ||
         HasFunction(method, "aggregate") || HasFunction(method, "server_step");
}

}  // namespace fedflock
