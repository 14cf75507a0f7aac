#pragma once

#include "worker/collective/collective.h"
#include "worker/gossip/model_rows.h"

namespace fedflock {

// The mean of `nodes` models, of which this worker has `own_rows`, as one row on the device. Its
// integers are the largest of theirs. All workers call it. It is summed in fixed point, so its bits
// do not depend on who has which.
absl::StatusOr<at::Tensor> MeanOfNodes(const RowContext& context, ModelRows& rows,
                                       absl::Span<const int32_t> own_rows, int64_t nodes,
                                       Collective& collective);

}  // namespace fedflock
