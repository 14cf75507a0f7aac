#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "proto/messages.pb.h"

namespace fedflock {

// The coordinator's Prometheus series. Thread-safe.
class CoordinatorMetrics {
 public:
  CoordinatorMetrics();

  void RecordRound(const pb::RoundMetrics& round);
  // Removes the last run's evaluation.
  void ClearFigures();
  void RecordRecovery() { recoveries_.Increment(); }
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
  prometheus::Counter& recoveries_;
  prometheus::Counter& messages_sent_;
  prometheus::Counter& messages_lost_;
  prometheus::Counter& bytes_sent_;
  prometheus::Counter& bytes_lost_;
  prometheus::Family<prometheus::Gauge>& evaluation_;
  absl::Mutex mutex_;
  std::map<std::string, prometheus::Gauge*> figures_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
