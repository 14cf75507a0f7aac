#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "proto/graph.pb.h"

// Looking into a user's method. A run without one has an empty one.
namespace fedflock {

inline constexpr std::string_view kMetricPrefix = "metric_";

// Null where there is none.
const pb::Function* FindFunction(const pb::UserMethod& method, std::string_view name);
inline bool HasFunction(const pb::UserMethod& method, std::string_view name) {
  return FindFunction(method, name) != nullptr;
}
std::vector<const pb::Function*> MetricsOf(const pb::UserMethod& method);

// Both are false for a null `function`.
bool Reads(const pb::Function* function, std::string_view input);
bool Returns(const pb::Function* function, std::string_view output);

inline bool IsMessage(const pb::UserMethod::State& state) {
  return state.kind() == pb::UserMethod::State::mean || state.kind() == pb::UserMethod::State::sum;
}
// Whether it has a part in a federated round, beyond a loss and metrics.
bool ActsInRounds(const pb::UserMethod& method);

}  // namespace fedflock
