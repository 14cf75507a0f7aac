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
                   .Add({})),
      recoveries_(AddCounter(*registry_, "fedflock_recoveries_total",
                             "Times that a run lost a worker and went on.")),
      messages_sent_(AddCounter(*registry_, "fedflock_gossip_messages_sent_total",
                                "Simulated messages sent.")),
      messages_lost_(AddCounter(*registry_, "fedflock_gossip_messages_lost_total",
                                "Simulated messages dropped, or sent to an offline node.")),
      bytes_sent_(AddCounter(*registry_, "fedflock_gossip_bytes_sent_total",
                             "Bytes of the messages sent.")),
      bytes_lost_(AddCounter(*registry_, "fedflock_gossip_bytes_lost_total",
                             "Bytes of the messages lost.")),
      evaluation_(prometheus::BuildGauge()
                      .Name("fedflock_evaluation")
                      .Help("The figures of the latest run's latest evaluation.")
                      .Register(*registry_)) {}

void CoordinatorMetrics::RecordRound(const pb::RoundMetrics& round) {
  rounds_.Increment();
  clients_.Increment(static_cast<double>(round.clients()));
  diverged_clients_.Increment(round.diverged_clients_size());
  examples_.Increment(static_cast<double>(round.examples()));
  round_seconds_.Observe(round.seconds());
  messages_sent_.Increment(static_cast<double>(round.traffic().messages_sent()));
  messages_lost_.Increment(static_cast<double>(round.traffic().messages_lost()));
  bytes_sent_.Increment(static_cast<double>(round.traffic().bytes_sent()));
  bytes_lost_.Increment(static_cast<double>(round.traffic().bytes_lost()));
  const absl::MutexLock lock(mutex_);
  for (const pb::RoundMetrics::Figure& figure : round.figures()) {
    prometheus::Gauge*& gauge = figures_[figure.name()];
    if (gauge == nullptr) gauge = &evaluation_.Add({{"figure", figure.name()}});
    gauge->Set(figure.value());
  }
}

void CoordinatorMetrics::ClearFigures() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, gauge] : figures_) evaluation_.Remove(gauge);
  figures_.clear();
}

}  // namespace fedflock
