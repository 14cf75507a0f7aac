#include "worker/federated/federated_worker.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>

#include "common/protocol.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

// A round's total stays below 2^kSumBits, so it converts to and from a double exactly.
constexpr int kSumBits = 50;
// An update may be 2^kHeadroomBits times its tensor's largest value. That leaves the mean 38 bits
// below that value, against the 24 of a float.
constexpr int kHeadroomBits = 12;
// Smaller tensors, such as biases that start at zero, get the range of this magnitude.
constexpr float kSmallestMagnitude = 0x1p-6F;
// Each time an update does not fit, its tensor's range grows by this many bits.
constexpr int kCoarseningBits = 12;

class Stopwatch {
 public:
  // Seconds since the last lap.
  double Lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace

FederatedWorker::FederatedWorker(const Job& job, Engine& engine, Collective& collective,
                                 const Weights& start, at::Device device, ThreadPool& pool)
    : job_(job),
      engine_(engine),
      collective_(collective),
      server_optimizer_(job.experiment.federated().server_optimizer()) {
  const AggregatorOptions options{engine.layout(), server_optimizer_.rule(), job.ReturnsGradient(),
                                  collective.rank(), collective.size()};
  ModelState model = ModelState::From(start, engine.layout(), device);
  aggregator_ = device.is_cpu() ? MakeHostAggregator(options, std::move(model), pool)
                                : MakeTensorAggregator(options, std::move(model));
  for (const TensorValues& tensor : start) {
    magnitudes_.push_back(
        FlatKernels::Get().LargestChange(tensor.floats.data(), nullptr, std::ssize(tensor.floats)));
  }
}

absl::StatusOr<pb::Report::Round> FederatedWorker::RunRound(const pb::Command::Round& round,
                                                            const std::atomic<bool>& cancelled) {
  pb::Report::Round report;
  std::vector<int> coarsenings(magnitudes_.size());
  StepOutcome outcome;
  // Every worker sees the same overflows, and a float's range bounds the repeats.
  do {
    ASSIGN_OR_RETURN(outcome, Attempt(round, PlanSum(round, coarsenings), cancelled, report));
    for (const int64_t tensor : outcome.overflowed_tensors) ++coarsenings[tensor];
  } while (!outcome.overflowed_tensors.empty());

  if (outcome.stepped) ++server_steps_;
  magnitudes_ = outcome.magnitudes;
  if (!std::ranges::all_of(magnitudes_, [](float value) { return std::isfinite(value); })) {
    return absl::AbortedError(
        "the model diverged: the server step left weights that are not finite. "
        "Lower `federated.server_optimizer.lr`");
  }
  for (const int64_t position : outcome.diverged)
    report.add_diverged_clients(round.clients()[static_cast<int>(position)]);
  report.set_checksum(outcome.checksum);
  RETURN_IF_ERROR(Evaluate(round, report));
  return report;
}

SumPlan FederatedWorker::PlanSum(const pb::Command::Round& round,
                                 absl::Span<const int> coarsenings) const {
  SumPlan plan;
  for (const int64_t client : round.clients()) {
    plan.weights.push_back(
        ClientWeight(job_.experiment.federated(), job_.store.ClientSize(client)));
  }
  const int weight_bits = std::bit_width(static_cast<uint64_t>(round.planned_weight()));
  for (size_t tensor = 0; tensor < magnitudes_.size(); ++tensor) {
    const int range_bits = std::ilogb(std::max(magnitudes_[tensor], kSmallestMagnitude)) +
                           kHeadroomBits + kCoarseningBits * coarsenings[tensor];
    plan.bounds.push_back(std::ldexp(1.0, range_bits));
    plan.scales.push_back(std::ldexp(1.0, kSumBits - weight_bits - range_bits));
  }
  return plan;
}

absl::StatusOr<StepOutcome> FederatedWorker::Attempt(const pb::Command::Round& round,
                                                     const SumPlan& plan,
                                                     const std::atomic<bool>& cancelled,
                                                     pb::Report::Round& report) {
  Stopwatch watch;
  aggregator_->Begin(plan);
  ASSIGN_OR_RETURN(at::Tensor losses,
                   engine_.Train({round.round(), round.clients(), aggregator_->model(),
                                  round.client_lr_factor(), cancelled},
                                 *aggregator_));
  losses = losses.cpu();
  report.mutable_losses()->Assign(losses.const_data_ptr<double>(),
                                  losses.const_data_ptr<double>() + losses.numel());
  report.set_train_seconds(report.train_seconds() + watch.Lap());

  ASSIGN_OR_RETURN(const at::Tensor sum, aggregator_->LocalSum());
  RETURN_IF_ERROR(collective_.AllReduce(sum));
  auto outcome =
      aggregator_->Finish(server_optimizer_.SizeOf(server_steps_ + 1, round.server_lr_factor()));
  report.set_aggregate_seconds(report.aggregate_seconds() + watch.Lap());
  return outcome;
}

absl::Status FederatedWorker::Evaluate(const pb::Command::Round& round, pb::Report::Round& report) {
  if (round.first_test_batch() == round.end_test_batch()) return absl::OkStatus();
  Stopwatch watch;
  ASSIGN_OR_RETURN(
      at::Tensor scores,
      engine_.Evaluate(aggregator_->model(), round.first_test_batch(), round.end_test_batch()));
  scores = scores.cpu();
  for (int64_t batch = 0; batch < scores.size(0); ++batch) {
    report.add_test_losses(scores.const_data_ptr<double>()[2 * batch]);
    report.add_test_correct(scores.const_data_ptr<double>()[2 * batch + 1]);
  }
  report.set_evaluate_seconds(watch.Lap());
  return absl::OkStatus();
}

}  // namespace fedflock
