#include <algorithm>
#include <numeric>

#include "worker/federated/methods/methods.h"
#include "worker/federated/methods/robust_rule.h"

namespace fedflock {
namespace {

// A round with fewer updates than planned keeps the number of attackers, as far as it can.
class Krum final : public RobustRule {
 public:
  using RobustRule::RobustRule;

 private:
  absl::Status Combine(const Round& /*round*/) override {
    const pb::Aggregator& options = context().federated().aggregator();
    const int64_t attackers =
        options.has_krum() ? options.krum().attackers() : options.multi_krum().attackers();
    const int64_t count = std::ssize(weights());
    const int64_t neighbours = std::min(std::max<int64_t>(count - attackers - 2, 1), count - 1);
    ASSIGN_OR_RETURN(const std::vector<double> products, InnerProducts());

    std::vector<std::pair<double, int64_t>> scores;
    for (int64_t i = 0; i < count; ++i) {
      std::vector<double> distances;
      for (int64_t j = 0; j < count; ++j) {
        if (j != i)
          distances.push_back(products[i * count + i] + products[j * count + j] -
                              2 * products[i * count + j]);
      }
      std::ranges::sort(distances);
      scores.emplace_back(std::accumulate(distances.begin(), distances.begin() + neighbours, 0.0),
                          i);
    }
    std::ranges::sort(scores);

    const int64_t wanted =
        options.multi_krum().has_keep() ? options.multi_krum().keep() : count - attackers;
    const int64_t kept = options.has_krum() ? 1 : std::clamp<int64_t>(wanted, 1, count);
    std::vector<double> shares(count);
    for (const auto& [score, update] : absl::MakeSpan(scores).first(kept))
      shares[update] = 1 / static_cast<double>(kept);
    return Mix(shares);
  }
};

}  // namespace

std::unique_ptr<Method> MakeKrum(const MethodContext& context) {
  return std::make_unique<Krum>(context);
}

}  // namespace fedflock
