#pragma once

#include <memory>

#include "worker/engine/native/layer.h"

namespace fedflock {

struct PoolSpec {
  enum class Kind : uint8_t { kMax, kAverage, kAdaptiveAverage };

  Kind kind = Kind::kMax;
  Geometry in;
  Geometry out;
  // Not for the adaptive kind.
  Extent kernel;
  Extent stride;
  Extent padding{0, 0};
  bool count_padding = true;
  int64_t max_rows = 0;
};

std::unique_ptr<Layer> MakePool(const PoolSpec& spec);

}  // namespace fedflock
