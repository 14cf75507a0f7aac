#pragma once

#include <atomic>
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

  struct Delivery {
    const WorkerLink* worker;
    // An error once the worker is lost.
    absl::StatusOr<pb::Report> report;
  };
  using Inbox = Mailbox<Delivery>;

  WorkerLink(pb::WorkerInfo info, std::string peer_address, Writer writer)
      : info_(std::move(info)),
        peer_address_(std::move(peer_address)),
        writer_(std::move(writer)) {}

  // Does nothing once the worker is lost.
  void Send(const pb::Command& command);
  // From now on, what the worker sends goes to `inbox`, and so does its loss.
  void DeliverTo(std::shared_ptr<Inbox> inbox);
  // It waits while the inbox is full.
  void Deliver(absl::StatusOr<pb::Report> report);

  const pb::WorkerInfo& info() const { return info_; }
  const std::string& peer_address() const { return peer_address_; }
  bool lost() const { return lost_; }

 private:
  friend class WorkerPool;

  void Lose();

  const pb::WorkerInfo info_;
  const std::string peer_address_;
  std::atomic<bool> lost_ = false;
  absl::Mutex writer_mutex_;
  Writer writer_ ABSL_GUARDED_BY(writer_mutex_);
  absl::Mutex inbox_mutex_;
  std::shared_ptr<Inbox> inbox_ ABSL_GUARDED_BY(inbox_mutex_);
};

using WorkerGroup = std::vector<std::shared_ptr<WorkerLink>>;

// The workers that are attached, each of them free or lent to one run. Thread-safe.
class WorkerPool {
 public:
  explicit WorkerPool(CoordinatorMetrics& metrics) : metrics_(metrics) {}

  void Add(const std::shared_ptr<WorkerLink>& worker);
  // After it returns, the worker's writer is never called again.
  void Remove(const std::shared_ptr<WorkerLink>& worker);

  std::vector<pb::WorkerInfo> List();
  bool WaitForCount(size_t count, absl::Duration timeout);

  // Drops the lost from `group`, and lends it free workers with its type of device, up to `limit`
  // in all. An empty group waits up to `timeout` for one.
  void Refill(WorkerGroup& group, size_t limit, absl::Duration timeout);
  // Whether `Refill` would lend any.
  bool HasMoreFor(const WorkerGroup& group, size_t limit);
  void TakeBack(const WorkerGroup& group);

 private:
  WorkerGroup::iterator FindFor(const WorkerGroup& group, size_t limit)
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  CoordinatorMetrics& metrics_;
  absl::Mutex mutex_;
  WorkerGroup workers_ ABSL_GUARDED_BY(mutex_);
  WorkerGroup free_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fedflock
