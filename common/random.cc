#include "common/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/container/flat_hash_set.h"

namespace fedflock {

RandomStream::RandomStream(int64_t seed, Purpose purpose,
                           std::initializer_list<int64_t> coordinates)
    : counter_(Mix(Mix(seed + kIncrement) + static_cast<uint64_t>(purpose))) {
  for (const int64_t coordinate : coordinates) counter_ = Mix(counter_ + kIncrement + coordinate);
}

double RandomStream::Normal() {
  const double radius = std::sqrt(-2 * std::log(Uniform()));
  return radius * std::cos(2 * std::numbers::pi * Uniform());
}

std::vector<int64_t> RandomStream::Distinct(int64_t count, int64_t bound) {
  // Floyd's algorithm.
  absl::flat_hash_set<int64_t> chosen(count);
  for (int64_t last = bound - count; last < bound; ++last) {
    if (!chosen.insert(Below(last + 1)).second) chosen.insert(last);
  }
  std::vector<int64_t> numbers(chosen.begin(), chosen.end());
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace fedflock
