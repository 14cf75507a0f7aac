#pragma once

#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/registry.h>

#include <memory>

#include "proto/messages.pb.h"

namespace fedflock {

// A worker's Prometheus series. Thread-safe.
class WorkerMetrics {
 public:
  WorkerMetrics();

  void RecordRound(const pb::Report::Round& round);

  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  prometheus::Counter& clients_;
  prometheus::Family<prometheus::Counter>& phases_;
  prometheus::Counter& train_seconds_;
  prometheus::Counter& aggregate_seconds_;
  prometheus::Counter& evaluate_seconds_;
};

}  // namespace fedflock
