#pragma once

#include <memory>

#include "worker/engine/native/layer.h"

namespace fedflock {

// Its mask is keyed by each value's place in PyTorch's order, so it is the torch engine's too.
struct DropoutSpec {
  double p = 0;
};

std::unique_ptr<Layer> MakeDropout(double p, const Geometry& geometry);

}  // namespace fedflock
