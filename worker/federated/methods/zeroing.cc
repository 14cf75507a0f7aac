#include <numbers>

#include "common/figures.h"
#include "worker/federated/methods/methods.h"
#include "worker/federated/methods/quantile.h"

namespace fedflock {
namespace {

// TensorFlow Federated's settings.
constexpr float kFirstEstimate = 10;
constexpr double kQuantile = 0.98;
constexpr double kRate = std::numbers::ln10;

class Zeroing final : public Method {
 public:
  using Method::Method;

  void Begin(Round& round) override {
    above_estimate_.Reset(std::ssize(round.visits));
    zeroed_.Reset(std::ssize(round.visits));
  }

  void Change(const Round& /*round*/, const Updates& updates) override {
    const at::Tensor largest = context().space.Largest(updates.values);
    const at::Tensor zeroed =
        largest.gt(options_.has_fixed() ? options_.fixed().threshold() : 2.0 * estimate_ + 1);
    above_estimate_.Set(updates.positions, largest.gt(estimate_));
    zeroed_.Set(updates.positions, zeroed);
    updates.values.mul_(zeroed.logical_not().to(at::kFloat));
  }

  absl::Status Commit(const Round& round) override {
    AddCount("zeroed_clients", round.CountAccepted(zeroed_.Read()), round.report);
    if (options_.has_fixed()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const NormCounts counts,
                     NormCounts::Of(above_estimate_.Read(), round, context()));
    if (counts.all > 0)
      estimate_ = TrackQuantile(estimate_, counts.share_within(), kQuantile, kRate);
    return absl::OkStatus();
  }

  void Archive(StateArchive& archive) override { archive.Float(estimate_); }

 private:
  const pb::Zeroing& options_ = context().federated().zeroing();
  ClientFlags above_estimate_{context().device};
  ClientFlags zeroed_{context().device};
  float estimate_ = kFirstEstimate;
};

}  // namespace

std::unique_ptr<Method> MakeZeroing(const MethodContext& context) {
  return std::make_unique<Zeroing>(context);
}

}  // namespace fedflock
