#include "coordinator/scheduling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "common/random.h"

namespace fedflock {
namespace {

// Copying the model and adding the update cost about as much as this many rows.
constexpr double kRowsPerClient = 4;
// The weight that past measurements keep at each new one.
constexpr double kMemory = 0.8;

}  // namespace

std::vector<int64_t> SampleCohort(int64_t seed, int64_t round, int64_t clients, int64_t size) {
  // Floyd's algorithm.
  RandomStream random(seed, Purpose::kCohort, {round});
  absl::flat_hash_set<int64_t> chosen(size);
  for (int64_t last = clients - size; last < clients; ++last) {
    if (!chosen.insert(random.Below(last + 1)).second) chosen.insert(last);
  }
  std::vector<int64_t> cohort(chosen.begin(), chosen.end());
  std::ranges::sort(cohort);
  return cohort;
}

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
    absl::Span<const int64_t> cohort, absl::FunctionRef<int64_t(int64_t)> rows_of) const {
  std::vector<std::pair<int64_t, int64_t>> longest_first;
  longest_first.reserve(cohort.size());
  for (const int64_t client : cohort) longest_first.emplace_back(-rows_of(client), client);
  if (!std::ranges::is_sorted(longest_first)) std::ranges::sort(longest_first);

  const std::vector<double> speeds = Speeds();
  std::vector<double> loads(workers_.size());
  std::vector<std::vector<int64_t>> shares(workers_.size());
  for (const auto& [negated_rows, client] : longest_first) {
    const double cost = kRowsPerClient - static_cast<double>(negated_rows);
    size_t best = 0;
    for (size_t w = 1; w < workers_.size(); ++w) {
      if ((loads[w] + cost) * speeds[best] < (loads[best] + cost) * speeds[w]) best = w;
    }
    loads[best] += cost;
    shares[best].push_back(client);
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
