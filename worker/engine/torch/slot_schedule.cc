#include "worker/engine/torch/slot_schedule.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <queue>
#include <utility>

namespace fedflock {
namespace {

// The smallest of `limit`, half of it, a quarter and so on that holds `needed`.
int64_t Bucket(int64_t needed, int64_t limit) {
  while (limit > 1 && CeilDiv(limit, 2) >= needed) limit = CeilDiv(limit, 2);
  return limit;
}

template <typename Write>
TableRange Append(std::vector<int64_t>& table, Write write) {
  const int64_t begin = std::ssize(table);
  write();
  return {begin, std::ssize(table) - begin};
}

TableRange AppendAll(std::vector<int64_t>& table, absl::Span<const int64_t> values) {
  return Append(table, [&] { table.insert(table.end(), values.begin(), values.end()); });
}

}  // namespace

SlotSchedule::SlotSchedule(const Job& job, int64_t slots, std::vector<int> dropout_nodes,
                           Admit admit)
    : job_(job),
      optimizer_(job.experiment.client().optimizer()),
      dropout_nodes_(std::move(dropout_nodes)),
      admit_(std::move(admit)),
      slots_(slots, Slot{ClientBatches(job)}) {}

void SlotSchedule::Start(absl::Span<const Visit> visits, absl::Span<const int64_t> positions,
                         double lr_factor) {
  visits_ = visits;
  for (Slot& slot : slots_) slot.busy = slot.waiting = false;
  lr_factor_ = lr_factor;
  active_ = std::min(std::ssize(slots_), std::ssize(positions));

  if (active_ == std::ssize(positions)) {
    for (int64_t slot = 0; slot < active_; ++slot) slots_[slot].queue = {positions[slot]};
    return;
  }
  // Each client, longest first, joins the shortest queue.
  using Load = std::pair<int64_t, int64_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int64_t queue = 0; queue < active_; ++queue) loads.emplace(0, queue);
  std::vector<std::vector<int64_t>> queues(active_);
  for (const int64_t position : positions) {
    const auto [batches, queue] = loads.top();
    loads.pop();
    queues[queue].push_back(position);
    loads.emplace(batches + visits[position].Work(job_).steps, queue);
  }
  for (int64_t slot = active_ - 1; slot >= 0; --slot, loads.pop()) {
    const std::vector<int64_t>& queue = queues[loads.top().second];
    slots_[slot].queue.assign(queue.rbegin(), queue.rend());
  }
}

std::optional<Tick> SlotSchedule::Next(std::vector<int64_t>& table) {
  while (active_ > 0 && slots_[active_ - 1].queue.empty()) --active_;
  if (active_ == 0) return std::nullopt;
  Tick tick;
  std::vector<int64_t> start_rows;
  std::vector<int64_t> start_positions;
  tick.starting_slots = Append(table, [&] {
    for (int64_t i = 0; i < active_; ++i) {
      Slot& slot = slots_[i];
      if (slot.queue.empty() || std::exchange(slot.waiting, true)) continue;
      if (!std::exchange(slot.busy, true)) {
        slot.batches.Start(visits_[slot.queue.back()]);
        start_rows.push_back(visits_[slot.queue.back()].start_row);
        start_positions.push_back(slot.queue.back());
        table.push_back(i);
      }
      slot.batches.Next();
    }
  });
  tick.starting_rows = AppendAll(table, start_rows);
  tick.starting_positions = AppendAll(table, start_positions);
  tick.shape = NextShape();
  const auto trains = [&](const Slot& slot) {
    return slot.waiting &&
           (tick.shape.padded || std::ssize(slot.batches.rows()) == tick.shape.width);
  };
  const ClientBatches& any = std::ranges::find_if(slots_, trains)->batches;
  tick.records = Append(table, [&] {
    const size_t size =
        SlotRecord::AgesField(dropout_nodes_.size()) + aged_parts_ + tick.shape.width;
    const size_t first = table.size();
    table.resize(first + tick.shape.slots * size);
    // Any other slot repeats a batch that is trained on. Without a client, nobody reads its result.
    for (int64_t i = 0; i < tick.shape.slots; ++i) {
      Slot& slot = slots_[i];
      const bool own = i < active_ && trains(slot);
      WriteRecord(own ? slot.batches : any, own || !slot.waiting, {&table[first + i * size], size});
      if (own) slot.waiting = false;
    }
  });
  std::vector<int64_t> positions;
  tick.finishing_slots = Append(table, [&] {
    for (int64_t i = 0; i < active_; ++i) {
      Slot& slot = slots_[i];
      if (!slot.busy || slot.waiting || slot.batches.step() < slot.batches.steps()) continue;
      table.push_back(i);
      positions.push_back(slot.queue.back());
      slot.queue.pop_back();
      slot.busy = false;
    }
  });
  tick.finishing_positions = AppendAll(table, positions);
  return tick;
}

StepShape SlotSchedule::NextShape() const {
  std::map<int64_t, int64_t, std::greater<>> slots_by_size;
  for (int64_t i = 0; i < active_; ++i) {
    if (slots_[i].waiting) ++slots_by_size[std::ssize(slots_[i].batches.rows())];
  }
  const int64_t slots = Bucket(active_, std::ssize(slots_));
  if (job_.model.train().needs_true_size())
    return {slots, std::ranges::max_element(slots_by_size, {}, [](const auto& entry) {
                     return entry.second;
                   })->first};
  const int64_t width = Bucket(slots_by_size.begin()->first, job_.LargestBatch());
  return {slots, width, slots_by_size.rbegin()->first < width};
}

void SlotSchedule::WriteRecord(const ClientBatches& batches, bool counts,
                               absl::Span<int64_t> record) const {
  const absl::Span<const int32_t> rows = batches.rows();
  int64_t* next = record.begin();
  *next++ = counts ? std::ssize(rows) : 0;
  *next++ =
      std::bit_cast<int64_t>(returns_gradient_ ? StepSize<float>{batches.share(), 0}
                                               : optimizer_.SizeOf(batches.step(), lr_factor_));
  for (const int node : dropout_nodes_) {
    const uint64_t key = batches.DropoutKey(node);
    *next++ = static_cast<int64_t>(key & UINT32_MAX);
    *next++ = static_cast<int64_t>(key >> 32);
  }
  for (const int64_t age : batches.ages().first(aged_parts_)) *next++ = age + batches.step();
  admit_(rows, next);
  next += rows.size();
  // Padding repeats a real row, so it is finite wherever the batch is.
  std::fill(next, record.end(), next[-1]);
}

}  // namespace fedflock
