#include "coordinator/runs/summary.h"

#include "common/activity.h"
#include "common/build_info.h"
#include "common/model/frozen.h"
#include "common/model/graph.h"
#include "common/sha256.h"

namespace fedflock {
namespace {

Json WorkerSummary(const pb::WorkerInfo& info, const pb::WorkerTotals& totals) {
  Json worker{{"device", info.device()},
              {"device_name", info.device_name()},
              {"threads", info.threads()},
              {"clients", totals.clients()},
              {"clients_in_flight", totals.clients_in_flight()},
              {"busy_seconds", totals.busy_seconds()},
              {"peak_memory_bytes", totals.peak_memory_bytes()}};
  const auto sum_of = [&](Phase phase) {
    pb::WorkerTotals::Sum sum =
        totals.phases().contains(phase) ? totals.phases().at(phase) : pb::WorkerTotals::Sum();
    sum.mutable_counts()->Resize(kTransferBounds.size() + 1, 0);
    return sum;
  };
  for (const Phase phase : kWorkerPhases)
    worker["phase_seconds"][PhaseName(phase)] = sum_of(phase).seconds();
  for (const Phase direction : kTransfers) {
    const pb::WorkerTotals::Sum sum = sum_of(direction);
    worker["transfers"][PhaseName(direction)] = {{"bytes", sum.bytes()},
                                                 {"seconds", sum.seconds()},
                                                 {"bucket_seconds", kTransferBounds},
                                                 {"bucket_counts", sum.counts()}};
  }
  return worker;
}

}  // namespace

Json RunSummary(const PlannedRun& run, const pb::RunEvent::Started& started,
                const pb::Results& results, absl::Span<const pb::WorkerTotals> totals,
                const pb::Standing& standing, const MetricsFile& metrics) {
  Json devices;
  Json workers;
  for (int rank = 0; rank < started.workers_size(); ++rank) {
    devices.push_back(started.workers(rank).device());
    workers.push_back(WorkerSummary(started.workers(rank), totals[rank]));
  }
  const pb::StoreRef& data = run.submission.store();
  Json summary{
      {"version", Version()},
      {"data_hash", Sha256Hex(absl::StrCat(data.train(), ",", data.test(), ",", data.index()))},
      {"model_hash", results.weights()},
      {"devices", devices},
      {"engine", started.engine().name()},
      {"precision", started.precision()},
      {"parameters", ParameterCount(run.model)},
      {"frozen_parameters", ParameterCount(FrozenPart(run.model))},
      {"clients", run.store.clients()},
      {"train_examples", run.store.train_rows().size()},
      {"test_examples", run.store.test_rows().size()},
      {"workers", workers},
      {"workers_from_round", started.rounds_done() + 1},
      {"totals", {{"rounds", metrics.last_round()}}},
      {"final", metrics.last_row()}};
  summary["totals"].update(metrics.totals());
  if (run.submission.experiment().has_gossip())
    summary["graph"] = {{"edges", started.engine().graph_edges()},
                        {"parts", started.engine().graph_parts()}};
  if (standing.best_round() > 0) {
    summary["best"] = {{"metric", run.submission.experiment().stop().metric()},
                       {"round", standing.best_round()},
                       {"value", standing.best()}};
  }
  if (!standing.stop_reason().empty()) summary["stop_reason"] = standing.stop_reason();
  return summary;
}

}  // namespace fedflock
