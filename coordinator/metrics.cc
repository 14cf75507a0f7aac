#include "coordinator/metrics.h"

namespace fedflock {
namespace {

prometheus::Counter& AddCounter(prometheus::Registry& registry, const char* name,
                                const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add({});
}

}  // namespace

CoordinatorMetrics::CoordinatorMetrics()
    : registry_(std::make_shared<prometheus::Registry>()),
      rounds_(AddCounter(*registry_, "fedflock_rounds_total", "Rounds committed.")),
      clients_(
          AddCounter(*registry_, "fedflock_clients_trained_total", "Client updates accepted.")),
      diverged_clients_(AddCounter(*registry_, "fedflock_clients_diverged_total",
                                   "Client updates rejected as not finite.")),
      examples_(AddCounter(*registry_, "fedflock_examples_trained_total",
                           "Examples processed by accepted clients, over all epochs.")),
      round_seconds_(
          prometheus::BuildHistogram()
              .Name("fedflock_round_duration_seconds")
              .Help("Wall time of a round's training and aggregation.")
              .Register(*registry_)
              .Add({}, prometheus::Histogram::BucketBoundaries{0.0005, 0.001, 0.0025, 0.005, 0.01,
                                                               0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5,
                                                               5, 10, 25, 60, 150, 600})),
      workers_(prometheus::BuildGauge()
                   .Name("fedflock_workers")
                   .Help("Workers attached.")
                   .Register(*registry_)
                   .Add({})) {}

void CoordinatorMetrics::RecordRound(const pb::RoundMetrics& round) {
  rounds_.Increment();
  clients_.Increment(static_cast<double>(round.clients()));
  diverged_clients_.Increment(round.diverged_clients_size());
  examples_.Increment(static_cast<double>(round.examples()));
  round_seconds_.Observe(round.seconds());
}

}  // namespace fedflock
