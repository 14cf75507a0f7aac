#include "common/random.h"

#include <cmath>
#include <numbers>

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

}  // namespace fedflock
