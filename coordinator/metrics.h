#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <memory>

#include "proto/messages.pb.h"

namespace fedflock {

// The coordinator's Prometheus series. Thread-safe.
class CoordinatorMetrics {
 public:
  CoordinatorMetrics();

  void RecordRound(const pb::RoundMetrics& round);
  void SetWorkers(size_t count) { workers_.Set(static_cast<double>(count)); }

  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  prometheus::Counter& rounds_;
  prometheus::Counter& clients_;
  prometheus::Counter& diverged_clients_;
  prometheus::Counter& examples_;
  prometheus::Histogram& round_seconds_;
  prometheus::Gauge& workers_;
};

}  // namespace fedflock
