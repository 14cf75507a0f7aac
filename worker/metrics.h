#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <map>
#include <memory>

#include "common/activity.h"

namespace fedflock {

// A worker's Prometheus series. Thread-safe.
class WorkerMetrics {
 public:
  WorkerMetrics();

  void RecordRound(const pb::Report& report);
  void RecordActivity(const pb::Activity& activity);

  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  prometheus::Counter& clients_;
  prometheus::Counter& busy_seconds_;
  prometheus::Gauge& memory_bytes_;
  prometheus::Gauge& clients_in_flight_;
  std::map<Phase, prometheus::Counter*> phase_seconds_;
  std::map<Phase, prometheus::Counter*> transfer_bytes_;
  std::map<Phase, prometheus::Histogram*> transfer_seconds_;
};

}  // namespace fedflock
