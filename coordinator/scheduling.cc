#include "coordinator/scheduling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace fedflock {
namespace {

// Copying the model and adding the update cost about as much as this many rows.
constexpr double kRowsPerClient = 4;
// The weight that past measurements keep at each new one.
constexpr double kMemory = 0.8;

}  // namespace

Scheduler::Scheduler(absl::Span<const int> threads) {
  for (const int count : threads) workers_.push_back({.threads = std::max(count, 1)});
}

std::vector<double> Scheduler::Speeds() const {
  double best_per_thread = 0;
  for (const Worker& worker : workers_) {
    if (worker.seconds <= 0) continue;
    best_per_thread = std::max(best_per_thread, worker.cost / worker.seconds / worker.threads);
  }
  // An unmeasured worker is assumed fast, so that it gets work and a measurement.
  std::vector<double> speeds;
  speeds.reserve(workers_.size());
  for (const Worker& worker : workers_) {
    speeds.push_back(worker.seconds > 0
                         ? worker.cost / worker.seconds
                         : worker.threads * (best_per_thread > 0 ? best_per_thread : 1));
  }
  return speeds;
}

std::vector<std::vector<int64_t>> Scheduler::Assign(
    int64_t tasks, absl::FunctionRef<Task(int64_t)> task_at) const {
  struct Entry {
    double cost;
    int64_t task;
    int worker;
  };
  std::vector<Entry> entries;
  entries.reserve(tasks);
  double total = 0;
  for (int64_t task = 0; task < tasks; ++task) {
    const auto [rows, holder] = task_at(task);
    total += entries.emplace_back(kRowsPerClient + static_cast<double>(rows), task, holder).cost;
  }
  if (!std::ranges::is_sorted(entries, std::greater(), &Entry::cost))
    std::ranges::stable_sort(entries, std::greater(), &Entry::cost);

  const std::vector<double> speeds = Speeds();
  const double even_time = total / std::accumulate(speeds.begin(), speeds.end(), 0.0);
  std::vector<double> loads(workers_.size());
  for (auto& [cost, task, worker] : entries) {
    if (worker != kNobody && loads[worker] + cost / 2 > even_time * speeds[worker])
      worker = kNobody;
    if (worker != kNobody) loads[worker] += cost;
  }
  std::vector<std::vector<int64_t>> shares(workers_.size());
  for (auto [cost, task, worker] : entries) {
    if (worker == kNobody) {
      worker = 0;
      for (int w = 1; w < std::ssize(workers_); ++w) {
        if ((loads[w] + cost) * speeds[worker] < (loads[worker] + cost) * speeds[w]) worker = w;
      }
      loads[worker] += cost;
    }
    shares[worker].push_back(task);
  }
  return shares;
}

std::vector<int64_t> Scheduler::Split(int64_t items) const {
  std::vector<double> running = Speeds();
  std::partial_sum(running.begin(), running.end(), running.begin());
  std::vector<int64_t> bounds{0};
  for (const double speed : running) {
    bounds.push_back(std::llround(static_cast<double>(items) * (speed / running.back())));
  }
  return bounds;
}

void Scheduler::Measure(size_t worker, int64_t clients, int64_t rows, double seconds) {
  Worker& measured = workers_[worker];
  if (clients == 0) {
    // One slow round must not keep a worker idle for ever: its estimate drifts back up.
    measured.seconds *= 0.99;
    return;
  }
  measured.cost = measured.cost * kMemory + static_cast<double>(rows) +
                  kRowsPerClient * static_cast<double>(clients);
  measured.seconds = measured.seconds * kMemory + seconds;
}

}  // namespace fedflock
