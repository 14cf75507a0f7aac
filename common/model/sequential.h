#pragma once

#include <cstdint>

#include "common/shape.h"
#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

namespace fedflock {

using LayerList = google::protobuf::RepeatedPtrField<pb::Layer>;

// How convolutions and linear layers start. The last two have zero biases.
enum class WeightScheme : uint8_t { kPyTorch, kGlorotUniform, kHeNormal };

// The graphs of a `torch.nn.Sequential` of `layers`, for examples of `input_shape`. An error starts
// with the index of the layer that does not fit.
absl::StatusOr<pb::ModelGraph> BuildSequential(const LayerList& layers, const Shape& input_shape,
                                               WeightScheme scheme = WeightScheme::kPyTorch);

}  // namespace fedflock
