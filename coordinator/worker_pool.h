#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/mailbox.h"
#include "coordinator/metrics.h"
#include "proto/messages.pb.h"

namespace fedflock {

// The coordinator's end of one worker's connection. Thread-safe.
class WorkerLink {
 public:
  using Writer = std::function<void(const pb::Command&)>;

  WorkerLink(pb::WorkerInfo info, std::string peer_address, Writer writer)
      : info_(std::move(info)),
        peer_address_(std::move(peer_address)),
        writer_(std::move(writer)) {}

  // Does nothing once the worker is lost, which the pool's inbox reports.
  void Send(const pb::Command& command);

  const pb::WorkerInfo& info() const { return info_; }
  const std::string& peer_address() const { return peer_address_; }

 private:
  friend class WorkerPool;

  const pb::WorkerInfo info_;
  const std::string peer_address_;
  absl::Mutex mutex_;
  Writer writer_ ABSL_GUARDED_BY(mutex_);
};

using WorkerGroup = std::vector<std::shared_ptr<WorkerLink>>;

// The workers that are attached. Thread-safe.
class WorkerPool {
 public:
  struct Delivery {
    std::shared_ptr<WorkerLink> worker;
    // An error once the worker is lost.
    absl::StatusOr<pb::Report> report;
  };

  explicit WorkerPool(CoordinatorMetrics& metrics) : metrics_(metrics) {}

  void Add(const std::shared_ptr<WorkerLink>& worker);
  // After it returns, the worker's writer is never called again.
  void Remove(const std::shared_ptr<WorkerLink>& worker);

  // The workers that share the oldest one's type of device, once there are `count` workers. Empty
  // after `timeout`.
  WorkerGroup WaitForGroup(size_t count, absl::Duration timeout);

  // Everything that workers send. The one active run reads it, and skips what is not its own.
  Mailbox<Delivery>& inbox() { return inbox_; }

 private:
  CoordinatorMetrics& metrics_;
  Mailbox<Delivery> inbox_;
  absl::Mutex mutex_;
  WorkerGroup workers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
