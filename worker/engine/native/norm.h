#pragma once

#include <memory>

#include "worker/engine/native/layer.h"

namespace fedflock {

// Batch, group and layer norm, which differ only in which values share a mean and a variance.
struct NormSpec {
  enum class Statistics : uint8_t {
    // Of each channel over all rows; they also update the running ones, where there are any.
    kBatch,
    kRunning,
    // Of each of `groups` groups of channels, within one row.
    kGroups,
  };

  Geometry geometry;
  Statistics statistics = Statistics::kGroups;
  int64_t groups = 1;
  // From one pixel's scales and shifts to the next's: 0 where they are the channel's.
  int64_t affine_stride = 0;
  double eps = 0;
  double momentum = 0;
  int64_t max_rows = 0;
};

// With running statistics it has no `Backward`.
std::unique_ptr<Layer> MakeNorm(const NormSpec& spec);

}  // namespace fedflock
