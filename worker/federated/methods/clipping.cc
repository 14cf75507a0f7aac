#include "common/figures.h"
#include "worker/federated/methods/methods.h"
#include "worker/federated/methods/quantile.h"

namespace fedflock {
namespace {

class Clipping final : public Method {
 public:
  explicit Clipping(const MethodContext& context) : Method(context) {
    const auto take = [&](const auto& section) {
      clip_ = static_cast<float>(section.clip());
      if (section.has_adaptive_clip()) adaptive_ = &section.adaptive_clip();
    };
    experiment_.has_privacy() ? take(experiment_.privacy()) : take(experiment_.federated());
  }

  void Begin(Round& round) override {
    round.clip = clip_;
    clipped_.Reset(std::ssize(round.visits));
  }

  void Change(const Round& round, const Updates& updates) override {
    const at::Tensor norms = context().space.Norms(updates.values);
    clipped_.Set(updates.positions, norms.gt(round.clip));
    updates.values.mul_(norms.div(round.clip).clamp_min_(1).reciprocal_().to(at::kFloat));
  }

  absl::Status Commit(const Round& round) override {
    const std::vector<bool> clipped = clipped_.Read();
    AddCount("clipped_clients", round.CountAccepted(clipped), round.report);
    if (adaptive_ == nullptr) return absl::OkStatus();
    AddMeasure("clip", clip_, round.report);
    ASSIGN_OR_RETURN(const NormCounts counts, NormCounts::Of(clipped, round, context()));
    if (counts.all == 0 && !experiment_.has_privacy()) return absl::OkStatus();
    clip_ = TrackQuantile(
        clip_, experiment_.has_privacy() ? NoisyShare(counts, round) : counts.share_within(),
        adaptive_->quantile(), adaptive_->rate());
    return absl::OkStatus();
  }

  void Archive(StateArchive& archive) override { archive.Float(clip_); }

 private:
  // Each client counts as a half or minus a half, which halves what its presence can change.
  double NoisyShare(const NormCounts& counts, const Round& round) const {
    const double noise =
        adaptive_->count_noise() *
        RandomStream(experiment_.seed(), Purpose::kCountNoise, {round.plan.round()}).Normal();
    const auto expected =
        static_cast<double>(CohortSize(experiment_, context().job.store.clients()));
    return std::clamp((counts.all / 2 - counts.above + noise) / expected + 0.5, 0.0, 1.0);
  }

  const pb::Experiment& experiment_ = context().job.experiment;
  const pb::AdaptiveClip* adaptive_ = nullptr;
  ClientFlags clipped_{context().device};
  float clip_ = 0;
};

}  // namespace

std::unique_ptr<Method> MakeClipping(const MethodContext& context) {
  return std::make_unique<Clipping>(context);
}

}  // namespace fedflock
