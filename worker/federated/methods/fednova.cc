#include <cmath>

#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

// Each update is divided by its client's work, and the mean is multiplied by the mean work.
class FedNova final : public Method {
 public:
  using Method::Method;

  void Change(const Round& round, const Updates& updates) override {
    updates.values.div_(context().space.Column(
        updates.positions.host, [&](int64_t position) { return WorkOf(round.visits[position]); }));
  }

  absl::Status Conclude(Round& round) override {
    const MethodContext& run = context();
    // The work is in fixed point, as whole steps and a fraction, so that no order changes its sum.
    constexpr double kUnit = 0x1p24;
    std::vector<int64_t> sums(3);
    for (size_t i = 0; i < round.visits.size(); ++i) {
      if (round.rejected[i]) continue;
      const int64_t weight = run.WeightOf(round.visits[i]);
      const double work = WorkOf(round.visits[i]);
      sums[0] += weight;
      sums[1] += weight * static_cast<int64_t>(work);
      sums[2] += weight * std::llround((work - std::floor(work)) * kUnit);
    }
    ASSIGN_OR_RETURN(sums, SumAll(run.collective, run.device, sums));
    const auto total = [&](int field) { return static_cast<double>(sums[field]); };
    if (total(0) > 0) round.averaging.gain = (total(1) + total(2) / kUnit) / total(0);
    return absl::OkStatus();
  }

 private:
  // The sum of the factors with which its steps' gradients enter the update.
  double WorkOf(const Visit& visit) const {
    const auto steps = static_cast<double>(visit.Work(context().job).steps);
    const double momentum = context().job.experiment.client().optimizer().sgd().momentum();
    return (steps - momentum * (1 - std::pow(momentum, steps)) / (1 - momentum)) / (1 - momentum);
  }
};

}  // namespace

std::unique_ptr<Method> MakeFedNova(const MethodContext& context) {
  return std::make_unique<FedNova>(context);
}

}  // namespace fedflock
