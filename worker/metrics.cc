#include "worker/metrics.h"

namespace fedflock {

WorkerMetrics::WorkerMetrics()
    : registry_(std::make_shared<prometheus::Registry>()),
      clients_(prometheus::BuildCounter()
                   .Name("fedflock_worker_clients_trained_total")
                   .Help("Clients that this worker trained.")
                   .Register(*registry_)
                   .Add({})),
      phases_(prometheus::BuildCounter()
                  .Name("fedflock_worker_phase_seconds_total")
                  .Help("Wall time in each phase of a round.")
                  .Register(*registry_)),
      train_seconds_(phases_.Add({{"phase", "train"}})),
      aggregate_seconds_(phases_.Add({{"phase", "aggregate"}})),
      evaluate_seconds_(phases_.Add({{"phase", "evaluate"}})) {}

void WorkerMetrics::RecordRound(const pb::Report::Round& round) {
  clients_.Increment(round.losses_size());
  train_seconds_.Increment(round.train_seconds());
  aggregate_seconds_.Increment(round.aggregate_seconds());
  evaluate_seconds_.Increment(round.evaluate_seconds());
}

}  // namespace fedflock
