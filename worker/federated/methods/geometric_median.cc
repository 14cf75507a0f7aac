#include <cmath>
#include <numeric>

#include "worker/federated/methods/methods.h"
#include "worker/federated/methods/robust_rule.h"

namespace fedflock {
namespace {

// Weiszfeld's point is a mix of the updates, so its distances follow from their inner products, and
// an iteration touches no update.
class GeometricMedian final : public RobustRule {
 public:
  using RobustRule::RobustRule;

 private:
  absl::Status Combine(const Round& /*round*/) override {
    const pb::Aggregator::GeometricMedian& options =
        context().federated().aggregator().geometric_median();
    const size_t count = weights().size();
    ASSIGN_OR_RETURN(const std::vector<double> products, InnerProducts());
    std::vector<double> shares(count);
    std::vector<double> with_point(count);
    for (int64_t iteration = 0; iteration < options.iterations(); ++iteration) {
      for (size_t i = 0; i < count; ++i)
        with_point[i] = std::inner_product(shares.begin(), shares.end(), &products[i * count], 0.0);
      const double point =
          std::inner_product(shares.begin(), shares.end(), with_point.begin(), 0.0);
      for (size_t i = 0; i < count; ++i) {
        const double squared = std::max(point - 2 * with_point[i] + products[i * count + i], 0.0);
        shares[i] = weights()[i] / std::max(options.smoothing(), std::sqrt(squared));
      }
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
