#include "common/figures.h"
#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

// A second pass over the cohort trains the personal models. One starts as the global model of the
// round in which its client first trains.
class Ditto final : public Method, private StartSource, private ResultSink {
 public:
  explicit Ditto(const MethodContext& context)
      : Method(context), personal_(*context.personal), diverged_(context.device) {}

  absl::Status TrainMore(const Round& round) override {
    round_ = &round;
    diverged_.Reset(std::ssize(round.visits));
    const auto lambda = static_cast<float>(context().federated().algorithm().ditto().lambda());
    return context()
        .engine
        .Train({round.visits, context().server.model(), round.plan.client_lr_factor(),
                round.cancelled, this, lambda},
               *this)
        .status();
  }

  absl::Status Commit(const Round& round) override {
    const std::vector<bool> diverged = diverged_.Read();
    for (size_t i = 0; i < diverged.size(); ++i) {
      if (diverged[i]) personal_.rows.Discard(round.visits[i].client);
    }
    const int64_t count = round.CountAccepted(diverged);
    AddCount("diverged_personal_models", count, round.report);
    if (count > 0 && !std::exchange(warned_, true)) {
      context().notes.emplace_back(
          "some personal models diverged and were left as they were. Lower `lambda` or "
          "`client.optimizer.lr`");
    }
    return absl::OkStatus();
  }

 private:
  void Prepare(absl::Span<const int64_t> positions, const ModelState& states,
               const at::Tensor& guides) override {
    guides.copy_(context().ParametersOf(states));
    personal_.rows.Read(round_->ClientsAt(positions), personal_.form.PartsOf(states));
  }

  void Add(int /*thread*/, const Positions& positions, const ModelState& states) override {
    diverged_.Set(positions, context().HasDiverged(states));
    personal_.rows.Write(round_->ClientsAt(positions.host), personal_.form.PartsOf(states));
  }

  ClientRows& personal_;
  ClientFlags diverged_;
  const Round* round_ = nullptr;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Method> MakeDitto(const MethodContext& context) {
  return std::make_unique<Ditto>(context);
}

}  // namespace fedflock
