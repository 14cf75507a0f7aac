#include <algorithm>

#include "common/methods.h"
#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

class Attack final : public Method {
 public:
  explicit Attack(const MethodContext& context)
      : Method(context),
        attackers_(Attackers(context.job.experiment, context.job.store.clients())) {}

  void Change(const Round& round, const Updates& updates) override {
    const pb::Attack& attack = context().job.experiment.attack();
    const double factor =
        attack.has_scale() ? attack.scale().factor() : -attack.flip_sign().factor();
    updates.values.mul_(context().space.Column(updates.positions.host, [&](int64_t position) {
      return std::ranges::binary_search(attackers_, round.visits[position].client) ? factor : 1;
    }));
  }

 private:
  const std::vector<int64_t> attackers_;
};

}  // namespace

std::unique_ptr<Method> MakeAttack(const MethodContext& context) {
  return std::make_unique<Attack>(context);
}

}  // namespace fedflock
