#include <cmath>

#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

// The sum is divided by the expected size of the cohort, since its true size would give away who
// took part.
class Noise final : public Method {
 public:
  using Method::Method;

  void Begin(Round& round) override {
    round.averaging.denominator =
        static_cast<double>(CohortSize(experiment_, context().job.store.clients()));
  }

  void Change(const Round& round, const Updates& updates) override {
    if (privacy_.noise() == pb::Privacy::local)
      AddNoise(round, round.ClientsAt(updates.positions.host), updates.values);
  }

  absl::Status Conclude(Round& round) override {
    if (privacy_.noise() == pb::Privacy::local || context().collective.rank() > 0)
      return absl::OkStatus();
    const ModelState row = ModelState::Zeros(context().layout(), context().device.torch(), {1});
    AddNoise(round, {kServer}, context().ParametersOf(row));
    AddToSum(round, row);
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kServer = -1;

  void AddNoise(const Round& round, absl::Span<const int64_t> clients,
                const at::Tensor& values) const {
    double multiplier = privacy_.noise_multiplier();
    // The count that moves the clipping norm uses up a part of the multiplier.
    if (privacy_.has_adaptive_clip())
      multiplier /=
          std::sqrt(1 - std::pow(multiplier / (2 * privacy_.adaptive_clip().count_noise()), 2));
    std::vector<RandomStream> streams;
    for (const int64_t client : clients)
      streams.push_back({experiment_.seed(), Purpose::kUpdateNoise, {round.plan.round(), client}});
    context().space.AddNoise(values, absl::MakeSpan(streams), multiplier * round.clip);
  }

  const pb::Experiment& experiment_ = context().job.experiment;
  const pb::Privacy& privacy_ = experiment_.privacy();
};

}  // namespace

std::unique_ptr<Method> MakeNoise(const MethodContext& context) {
  return std::make_unique<Noise>(context);
}

}  // namespace fedflock
