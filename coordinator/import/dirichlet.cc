#include "coordinator/import/dirichlet.h"

#include <algorithm>
#include <cmath>

namespace fedflock {
namespace {

// The logarithm of a Gamma(shape) draw, for a shape of 1 or more, by the method of Marsaglia and
// Tsang.
double LogGammaDraw(double shape, RandomStream& random) {
  const double d = shape - 1.0 / 3;
  const double c = 1 / std::sqrt(9 * d);
  while (true) {
    const double x = random.Normal();
    const double root = 1 + c * x;
    if (root <= 0) continue;
    const double v = root * root * root;
    const double log_v = std::log(v);
    if (std::log(random.Uniform()) < x * x / 2 + d * (1 - v + log_v)) return std::log(d) + log_v;
  }
}

}  // namespace

void DrawDirichletWeights(double alpha, RandomStream& random, std::vector<double>& weights) {
  // Outside this range the draws no longer change, and the arithmetic would overflow.
  alpha = std::clamp(alpha, 1e-100, 1e100);
  // Gamma(alpha) is Gamma(alpha + 1) * U^(1 / alpha). That underflows to 0 for a small alpha, but
  // its logarithm does not.
  for (double& weight : weights) {
    weight = LogGammaDraw(alpha + 1, random);
    weight += std::log(random.Uniform()) / alpha;
  }
  const double largest = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - largest);
}

}  // namespace fedflock
