#pragma once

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

}  // namespace fedflock
