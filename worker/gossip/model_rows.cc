#include "worker/gossip/model_rows.h"

#include "common/protocol.h"

namespace fedflock {

void UpdateLog::Record(const Job& job, absl::Span<const Visit> visits, const at::Tensor& figures,
                       const bool* kept) {
  const double* pairs = figures.const_data_ptr<double>();
  for (size_t i = 0; i < visits.size(); ++i) {
    skipped_steps += static_cast<int64_t>(pairs[2 * i + 1]);
    if (!kept[i]) {
      diverged_nodes.push_back(visits[i].client);
      continue;
    }
    losses.Add(pairs[2 * i]);
    examples += LocalWorkOf(job.experiment, job.store.ClientSize(visits[i].client)).examples;
  }
}

}  // namespace fedflock
