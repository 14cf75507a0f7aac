#include "worker/gossip/program.h"

#include <algorithm>

#include "common/model/graph.h"
#include "common/protocol.h"

namespace fedflock {
namespace {

// A larger sum is taken in groups, which spreads it over threads and workers and rounds less.
constexpr size_t kMaxTerms = 64;

// A worker's window holds enough work to fill a GPU, and little enough that the planner's records
// and the rows of a small model stay in the cache until they are run.
int64_t WindowOf(const pb::ModelGraph& model) {
  constexpr int64_t kWindowBytes = int64_t{1} << 30;
  return std::clamp<int64_t>(kWindowBytes / StateBytes(model), 256, 8192);
}

}  // namespace

Program::Program(const RowContext& context, ModelRows& rows, int64_t near_rows,
                 Collective& collective, Device& clock)
    : context_(context),
      rows_(rows),
      clock_(clock),
      rank_(collective.rank()),
      window_(WindowOf(context.job.model) * collective.size()),
      versions_(near_rows),
      runner_(context.format, rows, versions_, collective, context.device, clock) {}

Model Program::Declare(int worker) {
  Model model(versions_.New());
  model->ages.assign(std::max<int64_t>(context_.job.AgedParts(), 1), 0);
  model->step = first_step_ - 1;
  model->worker = worker;
  return model;
}

absl::Status Program::Fill(absl::Span<const Model> models, const at::Tensor& values) {
  std::vector<int32_t> rows;
  for (const Model& model : models) rows.push_back(model->row = versions_.NewRow());
  RETURN_IF_ERROR(rows_.Reserve(versions_.rows()));
  rows_.Write(rows, values);
  return absl::OkStatus();
}

Model Program::Result(Batch batch, int64_t after, int worker, const Model& like) {
  Model result(versions_.New());
  const int64_t earliest = std::max(after + 1, first_step_);
  result->ages = like->ages;
  result->step = earliest + (batch + kBatches - earliest % kBatches) % kBatches;
  result->worker = worker;
  last_step_ = std::max(last_step_, result->step);
  ++pending_;
  return result;
}

Stage& Program::StageOf(const Model& result) {
  const size_t stage = (result->step - first_step_) / kBatches;
  if (stage >= stages_.size()) stages_.resize(stage + 1);
  return stages_[stage];
}

Model Program::Send(const Model& model, int worker) {
  auto& [source, copy] = sent_[{model.get(), worker}];
  if (copy) return copy;
  source = model;
  copy = Result(kTransfer, model->step, worker, model);
  if (model->worker == rank_) StageOf(copy).sends.push_back({worker, model});
  if (worker == rank_) StageOf(copy).receives.push_back({model->worker, copy});
  return copy;
}

Model Program::Train(Node& node, const Model& start) {
  Model local = Fetch(start, node.worker);
  if (node.rows == 0) return local;
  Model result = Result(kTrain, local->step, node.worker, local);
  const Job& job = context_.job;
  const LocalWork work = LocalWorkOf(job.experiment, node.rows);
  int64_t gain = job.HasSmallLearner() ? work.examples : work.steps;
  if (job.experiment.model().name().has_kmeans()) gain = 1;
  for (int64_t& age : result->ages) age += gain;
  ++node.updates;
  if (node.worker == rank_)
    StageOf(result).updates.push_back({node.id, node.rows, node.updates, std::move(local), result});
  return result;
}

Model Program::Mix(int worker, const MixRule& rule, absl::Span<const Term> terms) {
  if (terms.size() > kMaxTerms) return SumInGroups(worker, terms);
  absl::InlinedVector<Model, 4> inputs;
  int64_t ready = -1;
  for (const Term& term : terms)
    ready = std::max(ready, inputs.emplace_back(Fetch(*term.model, worker))->step);
  Model result = Result(kMix, ready, worker, inputs[0]);
  if (worker != rank_) return result;
  Stage& stage = StageOf(result);
  for (size_t i = 0; i < terms.size(); ++i)
    stage.terms.push_back({std::move(inputs[i]), static_cast<float>(terms[i].weight)});
  stage.mixes.push_back({rule, static_cast<int32_t>(terms.size()), result});
  return result;
}

Model Program::SumInGroups(int worker, absl::Span<const Term> terms) {
  std::vector<Model> sums(terms.size() / kMaxTerms);
  std::vector<Term> rest;
  for (Model& sum : sums) {
    sum = Mix((*terms[0].model)->worker, {}, terms.first(kMaxTerms));
    rest.push_back({&sum, 1});
    terms.remove_prefix(kMaxTerms);
  }
  rest.insert(rest.end(), terms.begin(), terms.end());
  return Mix(worker, {}, rest);
}

absl::Status Program::Run() {
  sent_.clear();
  const int64_t stages = CeilDiv(last_step_ + 1 - first_step_, kBatches);
  for (Stage& stage : absl::MakeSpan(stages_).subspan(0, stages))
    RETURN_IF_ERROR(runner_.Run(stage, lr_factor_));
  first_step_ += stages * kBatches;
  last_step_ = first_step_ - 1;
  pending_ = 0;
  clock_.Enter(pb::Activity::GATHER);
  return context_.cancelled ? absl::CancelledError("the run was cancelled") : absl::OkStatus();
}

}  // namespace fedflock
