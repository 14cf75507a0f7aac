#include "worker/engine/torch/stack_lane.h"

namespace fedflock {
namespace {

// The schedule goes to the device in tables of about this many numbers: most rounds need one.
constexpr size_t kTableSize = size_t{1} << 22;

}  // namespace

StackLane::StackLane(const StackedModel& model, DeviceTable data, int64_t slots, Device& device)
    : device_(device),
      rows_per_tick_(slots * model.job.LargestBatch()),
      data_(std::move(data)),
      schedule_(model.job, slots, DropoutNodes(model.job),
                std::bind_front(&DeviceTable::Admit, &data_)),
      stack_(model, data_, slots, device),
      lane_(device.NewLane()) {}

void StackLane::Start(const TrainRequest& request, absl::Span<const int64_t> positions) {
  request_ = &request;
  earlier_window_.reset();
  schedule_.Start(request.visits, positions, request.lr_factor);
  lane_->FollowMain();
}

bool StackLane::PlanWindow() {
  host_table_.clear();
  ticks_.clear();
  next_tick_ = 0;
  while (host_table_.size() < kTableSize && data_.HasRoom(rows_per_tick_)) {
    const std::optional<Tick> tick = schedule_.Next(host_table_);
    if (!tick) break;
    ticks_.push_back(*tick);
  }
  if (ticks_.empty()) return false;
  // The host stays one window ahead of the device and no more, which bounds the memory of uploads.
  if (earlier_window_ != nullptr) earlier_window_->Wait();
  lane_->Run([&] {
    earlier_window_ = device_.Now();
    table_ = device_.Upload(HostView(host_table_.data(), {std::ssize(host_table_)}, at::kLong));
    data_.Flush();
  });
  return true;
}

bool StackLane::RunTick(ResultSink& sink, const at::Tensor& figures) {
  if (next_tick_ == ticks_.size()) return false;
  const Tick& tick = ticks_[next_tick_++];
  const auto read = [&](TableRange range) { return table_.narrow(0, range.begin, range.size); };
  const auto on_host = [&](TableRange range) {
    return absl::MakeConstSpan(host_table_).subspan(range.begin, range.size);
  };
  const auto both = [&](TableRange range) { return Positions{on_host(range), read(range)}; };
  ModelState results;
  at::Tensor finished_figures;
  lane_->Run([&] {
    if (tick.starting_slots.size > 0)
      stack_.Reset(both(tick.starting_slots), *request_, read(tick.starting_rows),
                   on_host(tick.starting_positions));
    stack_.Load(read(tick.records));
    Step(tick.shape);
    if (tick.finishing_slots.size == 0) return;
    results = stack_.Results(both(tick.finishing_slots));
    finished_figures = stack_.Figures(both(tick.finishing_slots));
  });
  if (tick.finishing_slots.size == 0) return true;
  // All lanes add to one sum, so that happens on the main queue.
  lane_->HandBack({table_, results.floats, results.integers, finished_figures});
  figures.index_copy_(0, read(tick.finishing_positions), finished_figures);
  sink.Add(0, both(tick.finishing_positions), results);
  // The results may be the slots themselves, which the next clients will take.
  if (results.floats.is_view()) lane_->FollowMain();
  return true;
}

void StackLane::Step(const StepShape& shape) {
  if (const auto found = captured_.find(shape); found != captured_.end()) return found->second();
  // A shape's first step is a real one and the warm-up too, so no state has to be restored.
  const auto step = [this, shape] { stack_.Step(shape); };
  step();
  captured_[shape] = lane_->Capture(step);
}

}  // namespace fedflock
