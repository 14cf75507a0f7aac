#include "coordinator/federated/accountant.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace fedflock {
namespace {

// Less noise than this gives an epsilon in the hundreds of thousands, and counts as none.
constexpr double kLeastMultiplier = 1e-3;
constexpr double kLargestMultiplier = 1e6;

// log(exp(a) + exp(b))
double LogSum(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  return low == -INFINITY ? high : high + std::log1p(std::exp(low - high));
}

// Both give the logarithm of the mean of (1 - q + q exp((2x - 1) / (2 z^2)))^order, for x normal
// with deviation z. A whole order has a binomial sum.
double LogMomentBySum(double q, double z, int order) {
  double sum = -INFINITY;
  double log_binomial = 0;
  for (int k = 0; k <= order; ++k) {
    sum = LogSum(sum, log_binomial + k * std::log(q) + (order - k) * std::log1p(-q) +
                          k * (k - 1.0) / (2 * z * z));
    log_binomial += std::log((order - k) / (k + 1.0));
  }
  return sum;
}

// The integrand is smooth, with its mass between 0 and the order, so evenly spaced points reach a
// double's precision.
double LogMomentByIntegral(double q, double z, double order) {
  constexpr double kDeviations = 12;
  constexpr double kPointsInDeviation = 16;
  const auto points = static_cast<int64_t>((2 * kDeviations + order / z) * kPointsInDeviation);
  double sum = -INFINITY;
  for (int64_t point = 0; point <= points; ++point) {
    const double t = static_cast<double>(point) / kPointsInDeviation - kDeviations;
    sum = LogSum(sum,
                 order * LogSum(std::log1p(-q), std::log(q) + t / z - 1 / (2 * z * z)) - t * t / 2);
  }
  return sum - std::log(kPointsInDeviation * std::sqrt(2 * std::numbers::pi));
}

// Opacus's, and larger ones for an epsilon below 0.2 or so.
std::vector<double> Orders() {
  std::vector<double> orders;
  for (int tenths = 11; tenths < 110; ++tenths) orders.push_back(tenths / 10.0);
  for (int order = 12; order <= 4096; order += order < 64 ? 1 : order / 4) orders.push_back(order);
  return orders;
}

}  // namespace

double RenyiDivergence(double chance, double multiplier, double order) {
  if (multiplier < kLeastMultiplier) return INFINITY;
  if (chance == 1) return order / (2 * multiplier * multiplier);
  const double log_moment = order == std::floor(order)
                                ? LogMomentBySum(chance, multiplier, static_cast<int>(order))
                                : LogMomentByIntegral(chance, multiplier, order);
  return std::max(log_moment, 0.0) / (order - 1);
}

double EpsilonOf(double divergence, double order, double delta) {
  return std::max(divergence + std::log1p(-1 / order) - std::log(delta * order) / (order - 1), 0.0);
}

Accountant::Accountant(double chance, double multiplier, double delta) : delta_(delta) {
  for (const double order : Orders())
    divergences_.emplace_back(order, RenyiDivergence(chance, multiplier, order));
}

double Accountant::EpsilonAfter(int64_t rounds) const {
  if (rounds == 0) return 0;
  double least = INFINITY;
  for (const auto& [order, divergence] : divergences_)
    least = std::min(least, EpsilonOf(divergence * static_cast<double>(rounds), order, delta_));
  return least;
}

double MultiplierFor(double epsilon, double chance, int64_t rounds, double delta) {
  const auto suffices = [&](double multiplier) {
    return Accountant(chance, multiplier, delta).EpsilonAfter(rounds) <= epsilon;
  };
  double low = kLeastMultiplier;
  double high = kLargestMultiplier;
  if (!suffices(high)) return INFINITY;
  while (high > low * (1 + 1e-6)) {
    const double middle = std::sqrt(low * high);
    (suffices(middle) ? high : low) = middle;
  }
  return high;
}

}  // namespace fedflock
