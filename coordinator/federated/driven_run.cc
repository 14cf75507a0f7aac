#include "coordinator/federated/driven_run.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/activity.h"
#include "common/experiment/experiment.h"
#include "common/methods.h"
#include "common/model/graph.h"
#include "common/model/weights.h"
#include "common/protocol.h"
#include "common/random.h"
#include "coordinator/federated/scoreboard.h"
#include "coordinator/scheduling.h"

namespace fedflock {
namespace {

// A run that nobody comes for must not hold its workers.
constexpr absl::Duration kCallerPatience = absl::Minutes(1);
constexpr int64_t kMaxReplyBytes = int64_t{200} << 20;

class DrivenRun {
 public:
  DrivenRun(const RunContext& run, RunHandle& handle)
      : run_(run),
        store_(run.store),
        handle_(handle),
        scoreboard_(run),
        scheduler_(run.group.threads()) {}

  absl::StatusOr<bool> Serve(const std::function<bool()>& regroup) {
    pb::RunEvent event;
    *event.mutable_started() = SendStart(run_, handle_.id());
    ASSIGN_OR_RETURN(const auto reports, ReceiveAll(pb::Report::kReady));
    ASSIGN_OR_RETURN(*event.mutable_started()->mutable_engine(), EngineOf(reports));
    handle_.Emit(event);
    Desk& desk = *handle_.desk();
    for (const absl::Time deadline = absl::Now() + kCallerPatience; !regroup();) {
      if (IsStopping()) return absl::CancelledError("the run was cancelled");
      if (!desk.claimed() && absl::Now() > deadline)
        return absl::AbortedError("no program came to drive the run");
      const absl::StatusOr<const pb::DriveRequest*> request = desk.Current(kStopPoll);
      if (absl::IsCancelled(request.status())) return true;
      if (!request.ok()) continue;
      pb::DriveReply reply;
      if (const absl::Status fault = Check(**request); fault.ok()) {
        RETURN_IF_ERROR(Answer(**request, reply));
      } else {
        reply.mutable_refusal()->set_code(static_cast<int>(fault.code()));
        reply.mutable_refusal()->set_message(fault.message());
      }
      desk.Answer(std::move(reply));
      run_.progress.set_round(run_.progress.round() + 1);
    }
    return false;
  }

 private:
  bool IsStopping() const { return handle_.cancelled() || handle_.suspended(); }

  absl::StatusOr<std::vector<pb::Report>> ReceiveAll(pb::Report::KindCase kind) {
    std::vector<pb::Report> reports(run_.group.size());
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      ASSIGN_OR_RETURN(reports[rank], run_.group.Receive(rank, [&] { return IsStopping(); }));
      if (reports[rank].kind_case() != kind)
        return absl::InternalError(absl::StrCat("worker ", rank, " sent a report out of turn"));
    }
    return reports;
  }

  absl::Status CheckWeights(std::string_view bytes) const {
    if (std::ssize(bytes) != model_bytes_)
      return BadInput("weights: expected ", model_bytes_, " bytes, found ", bytes.size());
    for (const pb::StateTensor& tensor : run_.model.state()) {
      const bool integers = tensor.role() == pb::StateTensor::INTEGER_BUFFER;
      const int64_t count = ElementCount(tensor.shape());
      const absl::Span<const float> values(reinterpret_cast<const float*>(bytes.data()),
                                           integers ? 0 : count);
      if (std::ranges::count_if(values, [](float value) { return !std::isfinite(value); }) > 0)
        return BadInput("weights: expected finite values in `", tensor.name(), "`, found others");
      bytes.remove_prefix(count * (integers ? sizeof(int64_t) : sizeof(float)));
    }
    return absl::OkStatus();
  }

  absl::Status Check(const pb::DriveRequest& request) const {
    if (request.has_describe()) return absl::OkStatus();
    if (request.round() < 1) return BadInput("round: expected 1 or more, found ", request.round());
    if (request.has_sample()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckWeights(request.weights()));
    if (!request.has_train()) {
      if (scoreboard_.batches() > 0 || !scoreboard_.clients().empty()) return absl::OkStatus();
      return BadInput("expected test or validation data to evaluate on, found none");
    }
    std::vector clients(request.train().clients().begin(), request.train().clients().end());
    std::ranges::sort(clients);
    if (!clients.empty() && (clients.front() < 0 || clients.back() >= store_.clients()))
      return BadInput("clients: expected numbers from 0 to ", store_.clients() - 1, ", found ",
                      clients.front() < 0 ? clients.front() : clients.back());
    if (std::ranges::adjacent_find(clients) != clients.end())
      return BadInput("clients: expected each once, found some twice");
    if (request.train().each() && std::ssize(clients) * model_bytes_ > kMaxReplyBytes)
      return BadInput("clients: expected at most ", kMaxReplyBytes / model_bytes_,
                      " in a request for each update, found ", clients.size());
    return absl::OkStatus();
  }

  absl::Status Answer(const pb::DriveRequest& request, pb::DriveReply& reply) {
    if (request.has_describe()) return Describe(reply);
    if (request.has_train()) return Train(request, reply);
    if (!request.has_sample()) return Evaluate(request, reply);
    const std::vector<int64_t> cohort =
        RandomStream(run_.experiment().seed(), Purpose::kCohort, {request.round()})
            .Distinct(CohortSize(run_.experiment(), store_.clients()), store_.clients());
    reply.mutable_clients()->Assign(cohort.begin(), cohort.end());
    return absl::OkStatus();
  }

  absl::Status Describe(pb::DriveReply& reply) const {
    *reply.mutable_tensors() = run_.model.state();
    for (int64_t client = 0; client < store_.clients(); ++client)
      reply.add_client_sizes(store_.ClientSize(client));
    ASSIGN_OR_RETURN(const MappedFile file, run_.blobs.Map(run_.submission.weights()));
    ASSIGN_OR_RETURN(const Weights weights, ParseWeights(run_.model, file.bytes()));
    for (const auto& [floats, integers] : weights)
      absl::StrAppend(reply.mutable_weights(), BytesOf<float>(floats), BytesOf<int64_t>(integers));
    return absl::OkStatus();
  }

  // Sends each rank the round as `fill` completes it.
  absl::StatusOr<std::vector<pb::Report>> Play(
      const pb::DriveRequest& request,
      absl::FunctionRef<void(size_t rank, pb::Command::Round&)> fill) {
    for (size_t rank = 0; rank < run_.group.size(); ++rank) {
      pb::Command command;
      pb::Command::Round& plan = *command.mutable_round();
      plan.set_round(request.round());
      plan.set_weights(request.weights());
      plan.set_client_lr_factor(
          ScheduleFactor(run_.experiment().client().lr_schedule(), request.round()));
      fill(rank, plan);
      run_.group.Send(rank, std::move(command));
    }
    return ReceiveAll(pb::Report::kRound);
  }

  absl::Status Evaluate(const pb::DriveRequest& request, pb::DriveReply& reply) {
    const std::vector<int64_t> batches = scheduler_.Split(scoreboard_.batches());
    const std::vector<int64_t>& clients = scoreboard_.clients();
    const std::vector<int64_t> bounds = scheduler_.Split(std::ssize(clients));
    std::vector<std::vector<int64_t>> shares;
    const auto fill = [&](size_t rank, pb::Command::Round& plan) {
      plan.set_first_test_batch(batches[rank]);
      plan.set_end_test_batch(batches[rank + 1]);
      const std::vector<int64_t>& share =
          shares.emplace_back(clients.begin() + bounds[rank], clients.begin() + bounds[rank + 1]);
      plan.mutable_scored_clients()->Assign(share.begin(), share.end());
    };
    ASSIGN_OR_RETURN(const auto reports, Play(request, fill));
    pb::RoundMetrics metrics;
    scoreboard_.AddGlobal(reports, metrics);
    if (!clients.empty())
      RETURN_IF_ERROR(scoreboard_.AddClients(shares, reports, metrics).status());
    *reply.mutable_figures() = metrics.figures();
    return absl::OkStatus();
  }

  int64_t WeightOf(int64_t client) const {
    return ClientWeight(run_.experiment().federated(), store_.ClientSize(client));
  }
  int64_t ExamplesOf(int64_t client) const {
    return LocalWorkOf(run_.experiment(), store_.ClientSize(client)).examples;
  }

  absl::Status Train(const pb::DriveRequest& request, pb::DriveReply& reply) {
    std::vector clients(request.train().clients().begin(), request.train().clients().end());
    std::erase_if(clients, [&](int64_t client) { return store_.ClientSize(client) == 0; });
    int64_t weight = 0;
    for (const int64_t client : clients) weight += WeightOf(client);
    const auto places = scheduler_.Assign(std::ssize(clients), [&](int64_t place) {
      return Scheduler::Task{ExamplesOf(clients[place])};
    });
    const bool each = request.train().each();
    const auto fill = [&](size_t rank, pb::Command::Round& plan) {
      for (const int64_t place : places[rank]) plan.add_clients(clients[place]);
      plan.set_planned_weight(weight);
      plan.set_reply(each ? pb::Command::Round::EACH_UPDATE : pb::Command::Round::MEAN_UPDATE);
    };
    ASSIGN_OR_RETURN(auto reports, Play(request, fill));

    // For each place: the report that has it, and where.
    std::vector<std::pair<const pb::Report::Round*, int>> sources(clients.size());
    std::vector<int64_t> diverged;
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      const pb::Report::Round& report = reports[rank].round();
      const int64_t updates = each ? report.losses_size() : int{rank == 0};
      if (report.losses_size() != std::ssize(places[rank]) || report.updates_size() != updates)
        return absl::InternalError(
            absl::StrCat("worker ", rank, " trained other clients than it was given"));
      int64_t examples = 0;
      for (int i = 0; i < report.losses_size(); ++i) {
        sources[places[rank][i]] = {&report, i};
        examples += ExamplesOf(clients[places[rank][i]]);
      }
      scheduler_.Measure(rank, report.losses_size(), examples,
                         SecondsIn(reports[rank].activity(), kTrainPhases));
      diverged.insert(diverged.end(), report.diverged_clients().begin(),
                      report.diverged_clients().end());
    }
    std::ranges::sort(diverged);
    reply.mutable_diverged()->Assign(diverged.begin(), diverged.end());
    for (size_t place = 0; place < clients.size(); ++place) {
      if (std::ranges::binary_search(diverged, clients[place])) continue;
      const auto [report, index] = sources[place];
      reply.add_clients(clients[place]);
      reply.add_client_weights(WeightOf(clients[place]));
      reply.add_losses(report->losses(index) / static_cast<double>(ExamplesOf(clients[place])));
      if (each) reply.mutable_weights()->append(report->updates(index));
    }
    if (!each) reply.set_weights(std::move(*reports[0].mutable_round()->mutable_updates(0)));
    return absl::OkStatus();
  }

  const RunContext& run_;
  const Store& store_;
  RunHandle& handle_;
  const int64_t model_bytes_ = StateBytes(run_.model);
  const Scoreboard scoreboard_;
  Scheduler scheduler_;
};

}  // namespace

absl::StatusOr<bool> AnswerRequests(const RunContext& run, RunHandle& handle,
                                    const std::function<bool()>& regroup) {
  return DrivenRun(run, handle).Serve(regroup);
}

}  // namespace fedflock
