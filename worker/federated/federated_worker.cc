#include "worker/federated/federated_worker.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>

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

// From doubles of the shape [rows, 2].
void CopyColumn(const at::Tensor& pairs, int column,
                google::protobuf::RepeatedField<double>& values) {
  values.Clear();
  for (int64_t row = 0; row < pairs.size(0); ++row)
    values.Add(pairs.const_data_ptr<double>()[2 * row + column]);
}

}  // namespace

FederatedWorker::FederatedWorker(const Job& job, const PlannedEngine& engine,
                                 Collective& collective, const Weights& start, Device& device,
                                 ThreadPool& pool, std::vector<std::string>& notes)
    : job_(job),
      engine_(*engine.engine),
      planned_(engine),
      notes_(notes),
      collective_(collective),
      device_(device),
      server_optimizer_(job.experiment.federated().server_optimizer()) {
  const AggregatorOptions options{engine_.layout(), server_optimizer_.rule(), job.ReturnsGradient(),
                                  collective.rank(), collective.size()};
  ModelState model = ModelState::From(start, engine_.layout(), device);
  aggregator_ = device.torch().is_cpu() ? MakeHostAggregator(options, std::move(model), pool)
                                        : MakeTensorAggregator(options, std::move(model), device);
  Measure(start);
}

void FederatedWorker::Archive(StateArchive& archive) {
  archive.Integer(server_steps_);
  const ModelState& model = aggregator_->model();
  std::vector<at::Tensor> buffers = aggregator_->Moments();
  buffers.insert(buffers.begin(), {model.floats, model.integers});
  for (const at::Tensor& buffer : buffers) {
    const at::Tensor host = device_.Download(buffer).Wait();
    for (const TensorPlace& place : engine_.layout().places()) {
      // A moment ends with the parameters.
      if (place.is_integer() == host.is_floating_point() || place.offset >= host.numel()) continue;
      place.is_integer() ? archive.Elements(host.data_ptr<int64_t>(), place.Offsets())
                         : archive.Elements(host.data_ptr<float>(), place.Offsets());
    }
    if (archive.reading()) buffer.copy_(device_.Upload(host));
  }
  if (archive.reading()) Measure(weights());
}

void FederatedWorker::Measure(const Weights& weights) {
  magnitudes_.clear();
  for (const TensorValues& tensor : weights) {
    magnitudes_.push_back(
        FlatKernels::Get().LargestChange(tensor.floats.data(), nullptr, std::ssize(tensor.floats)));
  }
}

absl::StatusOr<pb::Report::Round> FederatedWorker::RunRound(const pb::Command::Round& round,
                                                            const std::atomic<bool>& cancelled) {
  device_.Enter(pb::Activity::GATHER);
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
  std::vector<Visit> visits;
  for (const int64_t client : round.clients()) visits.push_back({client, round.round()});
  const auto train = [&] {
    aggregator_->Begin(plan);
    return engine_.Train({visits, aggregator_->model(), round.client_lr_factor(), cancelled},
                         *aggregator_);
  };
  ASSIGN_OR_RETURN(const at::Tensor figures, planned_.WithinMemory(train, device_, notes_));
  const PendingCopy client_figures = device_.Download(figures);

  device_.Enter(pb::Activity::REDUCE);
  ASSIGN_OR_RETURN(const at::Tensor sum, aggregator_->LocalSum());
  RETURN_IF_ERROR(collective_.AllReduce(sum));
  device_.Enter(pb::Activity::SERVER_STEP);
  RETURN_IF_ERROR(
      aggregator_->Step(server_optimizer_.SizeOf(server_steps_ + 1, round.server_lr_factor())));

  std::optional<PendingCopy> test_figures;
  if (round.first_test_batch() < round.end_test_batch()) {
    device_.Enter(pb::Activity::EVALUATE);
    const auto evaluate = [&] {
      return engine_.Evaluate(aggregator_->model(), round.first_test_batch(),
                              round.end_test_batch());
    };
    ASSIGN_OR_RETURN(const at::Tensor scores, planned_.WithinMemory(evaluate, device_, notes_));
    test_figures = device_.Download(scores);
  }
  device_.Enter(pb::Activity::IDLE);

  RETURN_IF_ERROR(collective_.Wait());
  CopyColumn(client_figures.Wait(), 0, *report.mutable_losses());
  google::protobuf::RepeatedField<double> skipped;
  CopyColumn(client_figures.Wait(), 1, skipped);
  report.set_skipped_steps(std::llround(std::accumulate(skipped.begin(), skipped.end(), 0.0)));
  if (test_figures) {
    CopyColumn(test_figures->Wait(), 0, *report.mutable_test_losses());
    CopyColumn(test_figures->Wait(), 1, *report.mutable_test_correct());
  }
  return aggregator_->Outcome();
}

}  // namespace fedflock
