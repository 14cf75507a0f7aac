#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "common/activity.h"
#include "proto/messages.pb.h"

namespace fedflock {

// A point in a device's queue of work.
class Mark {
 public:
  virtual ~Mark() = default;
  // Blocks until the device has reached it, and returns when it did.
  virtual absl::Time Wait() = 0;
};

// What a device did, by its own clock, so that measuring makes the host wait for nothing.
class Timeline {
 public:
  // Ends the current phase.
  void Enter(Phase phase, std::shared_ptr<Mark> mark) {
    switches_.push_back({phase, std::move(mark)});
  }
  bool IsIn(Phase phase) const { return !switches_.empty() && switches_.back().phase == phase; }
  void AddTransfer(bool to_device, int64_t bytes, std::shared_ptr<Mark> begin,
                   std::shared_ptr<Mark> end) {
    transfers_.push_back({to_device, bytes, std::move(begin), std::move(end)});
  }

  // Forgets the phases so far, such as those of a trial or of the last run.
  void DropPhases() { switches_.clear(); }

  // The phases that have ended and the transfers, once the device has passed them all.
  pb::Activity Take();

 private:
  struct Switch {
    Phase phase;
    std::shared_ptr<Mark> mark;
  };
  struct Transfer {
    bool to_device;
    int64_t bytes;
    std::shared_ptr<Mark> begin;
    std::shared_ptr<Mark> end;
  };

  std::vector<Switch> switches_;
  std::vector<Transfer> transfers_;
};

}  // namespace fedflock
