#pragma once

#include "worker/collective/collective.h"
#include "worker/gossip/model_rows.h"

namespace fedflock {

struct NodeMean {
  // One row, on the device. Its integers are the largest of the nodes'.
  at::Tensor row;
  // Of the shared parameters of this worker's nodes from it.
  Tally squared_distances;
};

// The mean of `nodes` models, of which this worker has `own_rows`. All workers call it. It is
// summed in fixed point, so its bits do not depend on who has which.
absl::StatusOr<NodeMean> MeanOfNodes(const RowContext& context, ModelRows& rows,
                                     absl::Span<const int32_t> own_rows, int64_t nodes,
                                     Collective& collective);

}  // namespace fedflock
