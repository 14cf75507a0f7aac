#include "worker/federated/federated_worker.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/host.h"
#include "common/methods.h"
#include "common/model/graph.h"
#include "common/user_method.h"
#include "worker/federated/personal_models.h"

namespace fedflock {
namespace {

// Beyond this the clients' state goes to a file, which the system caches while it has memory to
// spare.
constexpr int64_t kMaxHostStateBytes = int64_t{1} << 30;

// How many sets of rows the method pages.
int64_t RowSets(const Job& job) {
  const pb::Federated& federated = job.experiment.federated();
  return ClientStates(federated, job.model) + int{federated.algorithm().has_fedbuff()};
}

ClientMemory::Budget BudgetOf(const pb::Command::Start& start, const Job& job,
                              const PlannedEngine& engine) {
  const int64_t sets = std::max<int64_t>(RowSets(job), 1);
  // The workers may share a host.
  int64_t host =
      std::min(kMaxHostStateBytes, FreeMemoryBytes() / 4 / std::max(start.peers_size(), 1));
  if (const int64_t limit = start.submission().options().memory_limit(); limit > 0)
    host = std::min(host, limit / 4);
  return {engine.kept_bytes / sets, host / sets};
}

ClientRows* AddPersonalRows(const Job& job, const StateLayout& layout, ClientMemory& memory) {
  const pb::Federated& federated = job.experiment.federated();
  if (!HasPersonalModels(federated)) return nullptr;
  return &memory.Add(
      {layout, [&](int tensor) { return IsPersonal(federated, job.model.state(tensor)); }});
}

std::unique_ptr<ServerState> SumForUser(const Job& job, const StateLayout& layout,
                                        const Collective& collective, Device& device,
                                        ThreadPool& pool) {
  if (!HasFunction(job.model.method(), "server_step")) return nullptr;
  return ServerState::ForSums(layout, collective, device, pool);
}

// From doubles of the shape [rows, 2].
void CopyColumn(const at::Tensor& pairs, int column,
                google::protobuf::RepeatedField<double>& values) {
  values.Clear();
  for (int64_t row = 0; row < pairs.size(0); ++row)
    values.Add(pairs.const_data_ptr<double>()[2 * row + column]);
}

}  // namespace

int64_t FederatedWorker::WantedBytes(const Job& job) {
  const int64_t clients = job.store.clients();
  // Each tensor is padded to a cache line.
  const int64_t row =
      StateBytes(job.model) + kLineFloats * int64_t{sizeof(float)} * job.model.state_size();
  return (ClientStates(job.experiment.federated(), job.model) * clients +
          RowSets(job) * (CohortSize(job.experiment, clients) + 1)) *
         row;
}

FederatedWorker::FederatedWorker(const pb::Command::Start& start, const Job& job,
                                 const PlannedEngine& engine, Collective& collective,
                                 const Weights& weights, Device& device, ThreadPool& pool,
                                 std::vector<std::string>& notes)
    : job_(job),
      planned_(engine),
      collective_(collective),
      device_(device),
      server_optimizer_(job.experiment.federated().server_optimizer()),
      server_(
          {engine.engine->layout(), server_optimizer_.rule(),
           job.ReturnsGradient() || Pipeline::IsNeeded(job), collective.rank(), collective.size()},
          ModelState::From(weights, engine.engine->layout(), device), device, pool),
      space_(job, engine.engine->layout(), device, !engine.stacked),
      memory_(job.store.clients(), CohortSize(job.experiment, job.store.clients()),
              BudgetOf(start, job, engine), collective, device),
      user_(ActsInRounds(job.model.method())
                ? std::make_unique<UserState>(job, engine.engine->layout(), memory_, collective,
                                              device, pool)
                : nullptr),
      user_sum_(SumForUser(job, engine.engine->layout(), collective, device, pool)),
      context_{job,
               *engine.engine,
               device,
               pool,
               collective,
               server_,
               user_sum_ == nullptr ? server_ : *user_sum_,
               space_,
               memory_,
               AddPersonalRows(job, engine.engine->layout(), memory_),
               user_.get(),
               notes} {
  for (const pb::Function* metric : MetricsOf(job.model.method()))
    metrics_.push_back(RowFunction::Make(job, *metric));
  if (Pipeline::IsNeeded(job)) pipeline_.emplace(context_);
}

absl::Status FederatedWorker::Archive(StateArchive& archive) {
  if (archive.reading() || collective_.rank() == 0) {
    archive.Integer(server_steps_);
    server_.Archive(archive);
    if (pipeline_) pipeline_->Archive(archive);
    if (user_ != nullptr) user_->Archive(archive);
  }
  return memory_.Archive(archive);
}

absl::StatusOr<pb::Results> FederatedWorker::Export(const BlobStore& blobs, bool model_only) {
  const pb::Federated& federated = context_.federated();
  pb::Results results;
  if (federated.save_clients() && !model_only) {
    ASSIGN_OR_RETURN(const Weights personal, GatherPersonalTensors(context_));
    if (collective_.rank() == 0) {
      ASSIGN_OR_RETURN(
          *results.mutable_nodes(),
          PutWeights(PersonalPart(federated, job_.model), personal, blobs, {job_.store.clients()}));
    }
  }
  if (collective_.rank() > 0) return results;
  ASSIGN_OR_RETURN(
      *results.mutable_weights(),
      PutWeights(job_.model, server_.model().ToWeights(context_.layout(), device_), blobs));
  return results;
}

absl::StatusOr<pb::Report::Round> FederatedWorker::RunRound(const pb::Command::Round& plan,
                                                            const std::atomic<bool>& cancelled) {
  device_.Enter(pb::Activity::GATHER);
  RETURN_IF_ERROR(memory_.Move(plan.moves()));
  std::vector<Visit> visits(plan.clients_size());
  for (int i = 0; i < plan.clients_size(); ++i)
    visits[i] = {.client = plan.clients(i),
                 .round = plan.round(),
                 .steps = plan.steps().empty() ? 0 : plan.steps(i)};
  pb::Report::Round report;
  // Every worker sees the same overflows, and a float's range bounds the repeats.
  for (bool done = false; !done;) {
    Round round{plan, visits, cancelled, report};
    ASSIGN_OR_RETURN(done, Attempt(round));
  }
  if (!metrics_.empty())
    RETURN_IF_ERROR(WithinMemory([&] { return AddUserMetrics(plan, report); }));
  if (!plan.scored_clients().empty()) {
    device_.Enter(pb::Activity::EVALUATE);
    RETURN_IF_ERROR(WithinMemory([&] { return ScoreClients(context_, plan, cancelled, report); }));
  }
  device_.Enter(pb::Activity::IDLE);
  return report;
}

absl::Status FederatedWorker::AddUserMetrics(const pb::Command::Round& plan,
                                             pb::Report::Round& report) {
  const int64_t first = plan.first_test_batch();
  const int64_t end = plan.end_test_batch();
  if (first == end) return absl::OkStatus();
  device_.Enter(pb::Activity::EVALUATE);
  std::vector<double> sums((end - first) * metrics_.size());
  const int64_t middle = std::clamp(job_.TestSetBatches(), first, end);
  // The test set's batches, and then those of validation.
  for (const auto& [from, to] : {std::pair(first, middle), {middle, end}}) {
    if (from == to) continue;
    const Table& table = job_.TestBatch(from).table;
    std::vector<Query> queries;
    for (int64_t batch = from; batch < to; ++batch)
      queries.push_back({0, job_.TestBatch(batch).rows});
    RETURN_IF_ERROR(context_.engine.Predict(
        context_.GlobalCopies(1), table, queries,
        [&](int /*thread*/, int64_t query, absl::Span<const float> outputs) {
          const absl::Span<const int32_t> rows = queries[query].rows;
          double* next = &sums[(from - first + query) * metrics_.size()];
          for (const auto& metric : metrics_)
            *next++ = metric->Sum(outputs.data(), std::ssize(outputs) / std::ssize(rows), table,
                                  rows, 0, nullptr);
        }));
  }
  report.mutable_metric_sums()->Assign(sums.begin(), sums.end());
  return absl::OkStatus();
}

absl::StatusOr<at::Tensor> FederatedWorker::Train(Round& round) {
  std::vector<int64_t> weights;
  weights.reserve(round.visits.size() + 1);
  for (const Visit& visit : round.visits) weights.push_back(context_.WeightOf(visit));
  if (pipeline_) return pipeline_->Train(round, std::move(weights));
  server_.Begin(std::move(weights), round.plan.planned_weight());
  return context_.engine.Train(
      {round.visits, server_.model(), round.plan.client_lr_factor(), round.cancelled},
      server_.sink());
}

absl::StatusOr<bool> FederatedWorker::Attempt(Round& round) {
  const pb::Command::Round& plan = round.plan;
  pb::Report::Round& report = round.report;
  ASSIGN_OR_RETURN(const at::Tensor figures, WithinMemory([&] { return Train(round); }));
  const PendingCopy client_figures = device_.Download(figures);

  device_.Enter(pb::Activity::REDUCE);
  if (pipeline_) RETURN_IF_ERROR(pipeline_->Conclude(round));
  if (round.must_repeat) return false;
  RETURN_IF_ERROR(server_.Reduce(collective_));
  device_.Enter(pb::Activity::SERVER_STEP);
  RETURN_IF_ERROR(server_.Step(server_optimizer_.SizeOf(server_steps_ + 1, round.server_lr_factor),
                               round.averaging));

  std::optional<PendingCopy> test_figures;
  if (plan.first_test_batch() < plan.end_test_batch()) {
    device_.Enter(pb::Activity::EVALUATE);
    ASSIGN_OR_RETURN(const at::Tensor scores, WithinMemory([&] {
                       return context_.engine.Evaluate(server_.model(), plan.first_test_batch(),
                                                       plan.end_test_batch());
                     }));
    test_figures = device_.Download(scores);
  }
  device_.Enter(pipeline_ ? pb::Activity::SERVER_STEP : pb::Activity::IDLE);

  RETURN_IF_ERROR(collective_.Wait());
  const StepOutcome outcome = server_.Finish();
  if (!outcome.overflowed_tensors.empty()) return false;
  CopyColumn(client_figures.Wait(), 0, *report.mutable_losses());
  google::protobuf::RepeatedField<double> skipped;
  CopyColumn(client_figures.Wait(), 1, skipped);
  report.set_skipped_steps(std::llround(std::accumulate(skipped.begin(), skipped.end(), 0.0)));
  if (test_figures) {
    CopyColumn(test_figures->Wait(), 0, *report.mutable_test_losses());
    CopyColumn(test_figures->Wait(), 1, *report.mutable_test_correct());
  }
  RETURN_IF_ERROR(Commit(round, outcome));
  return true;
}

absl::Status FederatedWorker::Commit(const Round& round, const StepOutcome& outcome) {
  if (outcome.stepped) ++server_steps_;
  if (!std::ranges::all_of(outcome.magnitudes, [](float value) { return std::isfinite(value); })) {
    return absl::AbortedError(
        "the model diverged: the server step left weights that are not finite. "
        "Lower `federated.server_optimizer.lr`");
  }
  round.report.set_checksum(outcome.checksum);
  for (int64_t position = 0; position < std::ssize(round.visits); ++position) {
    if (std::ranges::binary_search(outcome.diverged, position) ||
        (pipeline_ && round.rejected[position]))
      round.report.add_diverged_clients(round.visits[position].client);
  }
  return pipeline_ ? pipeline_->Commit(round) : absl::OkStatus();
}

}  // namespace fedflock
