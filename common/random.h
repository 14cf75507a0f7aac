#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

#include "absl/types/span.h"

namespace fedflock {

// What a draw is for. The numbers are part of every result: never change one.
enum class Purpose : uint8_t {
  kTestSplit = 1,
  kPartition = 2,
  kInitialWeights = 3,
  kCohort = 4,
  kShuffle = 5,
  kDropout = 6,
  kTopology = 7,
  kTimeout = 8,
  kFiringOrder = 9,
  kNodeEvents = 10,
  kOnline = 11,
  kChurn = 12,
  kSample = 13,
  kScoredNodes = 14,
  kLocalTest = 15,
  kNodeWeights = 16,
  kValidationSplit = 17,
  kFeatureNoise = 18,
  kAttackers = 19,
  kUpdateNoise = 20,
  kCountNoise = 21,
  kRounding = 22,
  kDeviceSpeed = 23,
  kDeviceEvents = 24,
  kUserDraws = 25,
};

// A counter-based generator: draw n is a hash of the key and n, so a stream depends on nothing but
// its seed, purpose and coordinates (such as round, client and step). The distributions are spelled
// out because those of <random> differ between standard libraries.
class RandomStream {
 public:
  RandomStream(int64_t seed, Purpose purpose, std::initializer_list<int64_t> coordinates = {});

  uint64_t Bits() { return Mix(counter_ += kIncrement); }
  // Uniform in [0, bound), with a bias below bound / 2^64.
  int64_t Below(int64_t bound) {
    return static_cast<int64_t>((static_cast<__uint128_t>(Bits()) * bound) >> 64);
  }
  // Uniform in (0, 1).
  double Uniform() { return (static_cast<double>(Bits() >> 12) + 0.5) * 0x1p-52; }
  double Normal();
  // `count` distinct numbers below `bound`, in ascending order. Its cost does not grow with
  // `bound`.
  std::vector<int64_t> Distinct(int64_t count, int64_t bound);

  template <typename T>
  void Shuffle(absl::Span<T> values) {
    for (int64_t last = std::ssize(values) - 1; last > 0; --last) {
      std::swap(values[last], values[Below(last + 1)]);
    }
  }

 private:
  // The constants of SplitMix64.
  static constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;
  static uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t counter_;
};

}  // namespace fedflock
