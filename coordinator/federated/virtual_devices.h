#pragma once

#include <cstdint>
#include <memory>

#include "common/device_speeds.h"
#include "common/gossip/churn.h"
#include "common/methods.h"
#include "common/random.h"
#include "coordinator/rounds.h"

namespace fedflock {

// What becomes of one client that is sent the model.
struct Errand {
  // When its update arrives, or else when it is given up.
  double end = 0;
  bool arrives = false;
  // With 0, all that the experiment asks for.
  int64_t steps = 0;
  // Orders errands that end at once, so that no client is favoured.
  uint64_t lot = 0;
};

// The clients' devices, in seconds of a virtual clock. From call to call, `now` must never fall.
class VirtualDevices {
 public:
  // `run` must outlive the result.
  static absl::StatusOr<VirtualDevices> Load(const RunContext& run);

  bool always_online() const { return churn_ == nullptr; }
  bool IsOnline(int64_t client, double now);
  // The first time from `now` on at which some `wanted` client is online, or infinity.
  double NextOnline(double now, absl::FunctionRef<bool(int64_t)> wanted);

  // `occasion` keys the draws, and must differ between a client's errands.
  Errand Send(int64_t client, double now, int64_t occasion);

 private:
  VirtualDevices(const RunContext& run, DeviceSpeeds speeds, ChurnTrace trace);

  // Infinite for a speed that is not given.
  double DrawSpeed(int speed, int64_t client, RandomStream& events) const;
  double DrawFromFile(int speed, int64_t client, RandomStream& events) const;
  // The most steps that hold no more than `examples`.
  int64_t StepsWithin(double examples, int64_t rows) const;

  const pb::Experiment& experiment_;
  const Store& store_;
  RoundTrip trip_;
  DeviceSpeeds speeds_;
  std::unique_ptr<Churn> churn_;
};

// For a run in which no client that it needs will be online again.
absl::Status AllOffline(double now);

}  // namespace fedflock
