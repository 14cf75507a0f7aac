#pragma once

#include <cmath>
#include <cstdint>

#include "absl/types/span.h"
#include "common/data/store.h"
#include "proto/experiment.pb.h"

namespace fedflock {

// Sums over examples.
struct Score {
  double loss = 0;
  double correct = 0;
};

// `outputs` holds a network's outputs for each of `rows` in turn.
Score ScoreOutputs(pb::Model::Loss loss, absl::Span<const float> outputs, const Table& table,
                   absl::Span<const int32_t> rows);

// For two classes: how much row `index` of `rows`, with one or two outputs each, favours the
// second.
inline float MarginOf(absl::Span<const float> outputs, size_t index, size_t rows) {
  const float margin =
      outputs.size() > rows ? outputs[2 * index + 1] - outputs[2 * index] : outputs[index];
  return std::isnan(margin) ? -INFINITY : margin;
}

}  // namespace fedflock
