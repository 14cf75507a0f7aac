#pragma once

#include <cstdint>
#include <utility>
#include <vector>

// Renyi differential privacy of the Gaussian mechanism under Poisson sampling.
namespace fedflock {

// Of one round, at an `order` above 1, where each client takes part with `chance` and the noise is
// `multiplier` times what one client can change.
double RenyiDivergence(double chance, double multiplier, double order);

// The epsilon that a `divergence` of that order implies.
double EpsilonOf(double divergence, double order, double delta);

class Accountant {
 public:
  Accountant(double chance, double multiplier, double delta);

  // The least over a fixed set of orders. Without noise it is infinite.
  double EpsilonAfter(int64_t rounds) const;

 private:
  double delta_;
  // Pairs of an order and one round's divergence.
  std::vector<std::pair<double, double>> divergences_;
};

// The least multiplier, to a part in 10^6, that stays within `epsilon`. It is infinite if none
// does.
double MultiplierFor(double epsilon, double chance, int64_t rounds, double delta);

}  // namespace fedflock
