#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/federated/methods/methods.h"
#include "worker/federated/methods/robust_rule.h"

namespace fedflock {
namespace {

std::vector<double> DistancesFrom(const std::vector<double>& products,
                                  const std::vector<double>& shares) {
  const size_t count = shares.size();
  std::vector<double> with_point(count);
  for (size_t i = 0; i < count; ++i)
    with_point[i] = std::inner_product(shares.begin(), shares.end(), &products[i * count], 0.0);
  const double point = std::inner_product(shares.begin(), shares.end(), with_point.begin(), 0.0);
  std::vector<double> distances(count);
  for (size_t i = 0; i < count; ++i)
    distances[i] = std::sqrt(std::max(point - 2 * with_point[i] + products[i * count + i], 0.0));
  return distances;
}

// Weiszfeld's steps from zero. The point is always a mix of the updates.
class GeometricMedian final : public RobustRule {
 public:
  using RobustRule::RobustRule;

 private:
  absl::Status Combine(const Round& /*round*/) override {
    const pb::Aggregator::GeometricMedian& options =
        context().federated().aggregator().geometric_median();
    const size_t count = weights().size();
    // With the updates' inner products a step touches no update, but they take count^2 to find.
    constexpr size_t kMaxPaired = 1000;
    constexpr int64_t kFewSteps = 4;
    std::vector<double> products;
    if (count <= kMaxPaired && options.iterations() > kFewSteps) {
      ASSIGN_OR_RETURN(products, InnerProducts());
    }
    std::vector<double> shares(count);
    for (int64_t iteration = 0; iteration < options.iterations(); ++iteration) {
      ASSIGN_OR_RETURN(const std::vector<double> distances,
                       products.empty() ? DistancesTo(shares) : DistancesFrom(products, shares));
      for (size_t i = 0; i < count; ++i)
        shares[i] = weights()[i] / std::max(options.smoothing(), distances[i]);
      const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
      for (double& share : shares) share /= total;
    }
    return Mix(shares);
  }
};

}  // namespace

std::unique_ptr<Method> MakeGeometricMedian(const MethodContext& context) {
  return std::make_unique<GeometricMedian>(context);
}

}  // namespace fedflock
