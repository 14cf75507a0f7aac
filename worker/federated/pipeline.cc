#include "worker/federated/pipeline.h"

#include <ATen/ops/sub.h>

#include <cmath>

#include "common/methods.h"
#include "common/user_method.h"
#include "worker/federated/methods/methods.h"

namespace fedflock {
namespace {

using Maker = std::unique_ptr<Method> (*)(const MethodContext&);

std::vector<Maker> PartsOf(const Job& job) {
  const pb::Experiment& experiment = job.experiment;
  const pb::UserMethod& method = job.model.method();
  const pb::Federated& federated = experiment.federated();
  const pb::Algorithm& algorithm = federated.algorithm();
  const pb::Aggregator& aggregator = federated.aggregator();
  const std::pair<bool, Maker> all[] = {
      {algorithm.has_fedbuff(), MakeStaleStarts},
      {!HasGlobalModel(federated), MakePrivateLayers},
      {algorithm.has_fedprox(), MakeFedProx},
      {algorithm.has_ditto(), MakeDitto},
      {algorithm.has_scaffold(), MakeScaffold},
      {HasFunction(method, "correct") || HasFunction(method, "send"), MakeUserClient},
      {experiment.attack().has_flip_sign() || experiment.attack().has_scale(), MakeAttack},
      {!federated.zeroing().has_none(), MakeZeroing},
      {federated.has_clip() || experiment.has_privacy(), MakeClipping},
      {experiment.has_privacy(), MakeNoise},
      {federated.compression().has_quantize(), MakeQuantization},
      {federated.compression().has_top_k(), MakeTopK},
      {algorithm.has_fedbuff(), MakeStalenessDiscount},
      {algorithm.has_fednova(), MakeFedNova},
      {aggregator.has_median() || aggregator.has_trimmed_mean(), MakeTrimmedMean},
      {aggregator.has_krum() || aggregator.has_multi_krum(), MakeKrum},
      {aggregator.has_geometric_median(), MakeGeometricMedian},
      {HasFunction(method, "aggregate"), MakeUserAggregate},
      {HasFunction(method, "server_step"), MakeUserServer},
      {job.driven, MakeReplies}};
  std::vector<Maker> makers;
  for (const auto& [wanted, maker] : all) {
    if (wanted) makers.push_back(maker);
  }
  return makers;
}

}  // namespace

bool Pipeline::IsNeeded(const Job& job) { return !PartsOf(job).empty(); }

Pipeline::Pipeline(const MethodContext& context)
    : context_(context),
      takes_mean_(!NeedsEveryUpdate(context.federated(), context.job.model)),
      rejected_(context.device) {
  for (const Maker make : PartsOf(context.job)) parts_.push_back(make(context));
}

absl::StatusOr<at::Tensor> Pipeline::Train(Round& round, std::vector<int64_t> weights) {
  round_ = &round;
  context_.memory.RollBack();
  rejected_.Reset(std::ssize(round.visits));
  for (const auto& part : parts_) part->Open(round);
  weights.push_back(1);
  context_.sum.Begin(std::move(weights), takes_mean_ ? round.plan.planned_weight() + 1 : 1);
  for (const auto& part : parts_) part->Begin(round);
  ASSIGN_OR_RETURN(
      at::Tensor figures,
      context_.engine.Train({round.visits, context_.server.model(), round.plan.client_lr_factor(),
                             round.cancelled, this, round.guide_strength, round.rule},
                            *this));
  for (const auto& part : parts_) RETURN_IF_ERROR(part->TrainMore(round));
  return figures;
}

void Pipeline::Prepare(absl::Span<const int64_t> positions, const ModelState& states,
                       const at::Tensor& guides) {
  for (const auto& part : parts_) part->Start(*round_, positions, states, guides);
}

void Pipeline::Add(int thread, const Positions& positions, const ModelState& states) {
  const at::Tensor rejected = context_.HasDiverged(states);
  rejected_.Set(positions, rejected);
  const bool on_host = context_.space.on_host();
  if (on_host && *rejected.const_data_ptr<bool>()) return;
  for (const auto& part : parts_) part->Keep(*round_, positions, states);
  at::Tensor values = context_.ParametersOf(states);
  if (!context_.job.ReturnsGradient())
    at::sub_out(values, context_.ParametersOf(context_.server.model()), values);
  for (const auto& part : parts_) {
    part->Change(*round_, {thread, positions, values, states, rejected});
    if (on_host && *rejected.const_data_ptr<bool>()) break;
  }
  if (context_.user != nullptr) rejected_.Set(positions, rejected);
  if (on_host && *rejected.const_data_ptr<bool>()) return;
  if (!takes_mean_) return;
  // The host does not wait to learn which of a stack diverged. The sum leaves out what is not
  // finite.
  if (!on_host) values.masked_fill_(rejected, NAN);
  context_.sum.sink().Add(thread, positions, states);
}

absl::Status Pipeline::Conclude(Round& round) {
  round.rejected = rejected_.Read();
  for (size_t i = 0; i < parts_.size() && !round.must_repeat; ++i)
    RETURN_IF_ERROR(parts_[i]->Conclude(round));
  return absl::OkStatus();
}

absl::Status Pipeline::Commit(const Round& round) {
  for (const auto& part : parts_) RETURN_IF_ERROR(part->Commit(round));
  return context_.memory.Commit(round.report.diverged_clients());
}

void Pipeline::Archive(StateArchive& archive) {
  for (const auto& part : parts_) part->Archive(archive);
}

}  // namespace fedflock
