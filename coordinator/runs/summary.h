#pragma once

#include "coordinator/plan.h"
#include "coordinator/runs/metrics_file.h"
#include "proto/checkpoint.pb.h"
#include "proto/runs.pb.h"

namespace fedflock {

// What summary.json holds for a finished run. `totals` has an entry for each worker.
Json RunSummary(const PlannedRun& run, const pb::RunEvent::Started& started,
                const pb::Results& results, absl::Span<const pb::WorkerTotals> totals,
                const pb::Standing& standing, const MetricsFile& metrics);

}  // namespace fedflock
