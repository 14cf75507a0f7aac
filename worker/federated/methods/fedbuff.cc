#include <algorithm>
#include <cmath>

#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

// A client trains in the round in which its update arrives, from the model that it was sent. Every
// worker keeps the models that clients still hold, under the rounds that began with them.
class StaleStarts final : public Method {
 public:
  explicit StaleStarts(const MethodContext& context)
      : Method(context),
        form_(context.layout(), [](int /*tensor*/) { return true; }),
        models_(
            form_.width(),
            context.memory.budget().For(
                CohortSize(context.job.experiment, context.job.store.clients()) + 1, form_.width()),
            context.device) {}

  void Begin(Round& round) override {
    if (std::ranges::binary_search(round.plan.kept_rounds(), round.plan.round()))
      models_.Write({round.plan.round()}, form_.PartsOf(context().GlobalCopies(1)));
  }

  void Start(const Round& round, absl::Span<const int64_t> positions, const ModelState& states,
             const at::Tensor& /*guides*/) override {
    Load(round, positions, states);
  }

  // The values were taken from the newest model.
  void Change(const Round& round, const Updates& updates) override {
    const auto is_fresh = [&](int64_t position) {
      return round.plan.staleness(static_cast<int>(position)) == 0;
    };
    if (std::ranges::all_of(updates.positions.host, is_fresh)) return;
    const ModelState starts = context().GlobalCopies(updates.values.size(0));
    Load(round, updates.positions.host, starts);
    updates.values.add_(
        context().ParametersOf(starts).sub_(context().ParametersOf(context().server.model())));
  }

  absl::Status Commit(const Round& round) override {
    for (const int64_t key : models_.Keys()) {
      if (!std::ranges::binary_search(round.plan.kept_rounds(), key)) models_.Erase(key);
    }
    return models_.Commit();
  }

  void Archive(StateArchive& archive) override {
    Device& device = context().device;
    std::vector<int64_t> keys = models_.Keys();
    archive.Size(keys);
    for (int64_t& key : keys) {
      archive.Cut();
      archive.Integer(key);
      const at::Tensor row = context().server.model().floats.new_zeros({1, form_.width()});
      models_.Read({key}, {row});
      const at::Tensor host = device.Download(row).Wait();
      archive.Elements(host.data_ptr<float>(), form_.offsets());
      if (archive.reading()) models_.Write({key}, {device.Upload(host)});
    }
    archive.Update(models_.Commit());
  }

 private:
  // This round's own model has no row yet, and `states` hold it.
  void Load(const Round& round, absl::Span<const int64_t> positions, const ModelState& states) {
    std::vector<int64_t> keys;
    for (const int64_t position : positions)
      keys.push_back(round.plan.round() - round.plan.staleness(static_cast<int>(position)));
    models_.Read(keys, form_.PartsOf(states));
  }

  const RowForm form_;
  PagedRows models_;
};

class StalenessDiscount final : public Method {
 public:
  using Method::Method;

  void Change(const Round& round, const Updates& updates) override {
    const double power = context().federated().algorithm().fedbuff().staleness_power();
    updates.values.mul_(context().space.Column(updates.positions.host, [&](int64_t position) {
      return std::pow(1 + round.plan.staleness(static_cast<int>(position)), -power);
    }));
  }
};

}  // namespace

std::unique_ptr<Method> MakeStaleStarts(const MethodContext& context) {
  return std::make_unique<StaleStarts>(context);
}

std::unique_ptr<Method> MakeStalenessDiscount(const MethodContext& context) {
  return std::make_unique<StalenessDiscount>(context);
}

}  // namespace fedflock
