#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/shape.h"
#include "proto/graph.pb.h"

namespace fedflock {

inline constexpr std::string_view kGraphInput = "input";
inline constexpr std::string_view kGraphTargets = "targets";

// The argument `name` of `node`, or None where it is left out.
const pb::Argument& ArgumentOf(const pb::Node& node, std::string_view name);

// A number for each of an image's two dimensions.
struct Extent {
  int64_t height = 1;
  int64_t width = 1;

  int64_t area() const { return height * width; }
  bool operator==(const Extent&) const = default;
};

// Reads a list of one or two numbers, or gives `fallback` for an empty one.
Extent ExtentOf(absl::Span<const int64_t> values, Extent fallback);

// By a shell's pattern. One that names a module stands for all of its tensors.
bool Matches(const std::string& pattern, const pb::StateTensor& tensor);
// A few of them, for a message.
std::string FirstNames(absl::Span<const std::string> names);

int64_t ParameterCount(const pb::ModelGraph& model);

// The size of one copy of the parameters and buffers that are not frozen.
int64_t StateBytes(const pb::ModelGraph& model);

// Whether one row of a batch affects another's output, as under batch norm.
bool MixesRows(const pb::Graph& graph);

}  // namespace fedflock
