#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "worker/device/device.h"
#include "worker/engine/engine.h"
#include "worker/engine/torch/client_stack.h"

namespace fedflock {

// One stack of clients, with the queue on which it trains and its captured steps.
class StackLane {
 public:
  StackLane(const StackedModel& model, DeviceTable data, int64_t slots, Device& device);

  // Takes the clients at `positions` of `request`, which must outlive the round.
  void Start(const TrainRequest& request, absl::Span<const int64_t> positions);

  // Plans the next ticks and sends their numbers and rows to the device. False after the last.
  bool PlanWindow();
  // Queues the window's next tick. Clients that it finishes go to `sink` and their figures to
  // `figures`, both on the main queue. False at the window's end.
  bool RunTick(ResultSink& sink, const at::Tensor& figures);
  // Makes the main queue wait for all of this lane's work.
  void Finish() { lane_->HandBack({}); }

 private:
  void Step(const StepShape& shape);

  Device& device_;
  const int64_t rows_per_tick_;
  DeviceTable data_;
  SlotSchedule schedule_;
  ClientStack stack_;
  // After the stack, so that it waits for its work before the stack's memory is freed.
  const std::unique_ptr<Lane> lane_;
  std::map<StepShape, std::function<void()>> captured_;
  const TrainRequest* request_ = nullptr;
  std::vector<int64_t> host_table_;
  at::Tensor table_;
  std::vector<Tick> ticks_;
  size_t next_tick_ = 0;
  // Reached once the window before the current one has run.
  std::shared_ptr<Mark> earlier_window_;
};

}  // namespace fedflock
