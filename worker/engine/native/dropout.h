#pragma once

#include <memory>

#include "worker/engine/native/layer.h"

namespace fedflock {

// Its mask is keyed by each value's place in PyTorch's order, so it is the torch engine's too.
std::unique_ptr<Layer> MakeDropout(double p, const Geometry& geometry);

}  // namespace fedflock
