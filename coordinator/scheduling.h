#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace fedflock {

// Divides work among workers in proportion to their measured speeds.
class Scheduler {
 public:
  // Until a worker is measured, its speed is taken to follow its `threads`.
  explicit Scheduler(absl::Span<const int> threads);

  static constexpr int kNobody = -1;
  struct Task {
    int64_t rows = 0;
    // The worker that holds the client's state.
    int holder = kNobody;
  };

  // Divides the numbers below `tasks` into a share for each worker, longest first. A task stays
  // with its holder while that has room, and otherwise goes to the worker that would finish it
  // soonest.
  std::vector<std::vector<int64_t>> Assign(int64_t tasks,
                                           absl::FunctionRef<Task(int64_t)> task_at) const;

  // Worker w gets the items from result[w] up to result[w + 1].
  std::vector<int64_t> Split(int64_t items) const;

  // Records that `worker` trained `clients` clients of `rows` rows in all.
  void Measure(size_t worker, int64_t clients, int64_t rows, double seconds);

 private:
  struct Worker {
    int threads = 1;
    // Decaying sums.
    double cost = 0;
    double seconds = 0;
  };
  std::vector<double> Speeds() const;

  std::vector<Worker> workers_;
};

}  // namespace fedflock
