#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace fedflock {

// `size` distinct clients out of `clients`, in ascending order. Its cost does not grow with
// `clients`.
std::vector<int64_t> SampleCohort(int64_t seed, int64_t round, int64_t clients, int64_t size);

// Divides work among workers in proportion to their measured speeds.
class Scheduler {
 public:
  // Until a worker is measured, its speed is taken to follow its `threads`.
  explicit Scheduler(absl::Span<const int> threads);

  // One share for each worker, longest client first. Each client goes to the worker that would
  // finish it soonest.
  std::vector<std::vector<int64_t>> Assign(absl::Span<const int64_t> cohort,
                                           absl::FunctionRef<int64_t(int64_t)> rows_of) const;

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
