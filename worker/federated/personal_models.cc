#include "worker/federated/personal_models.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "common/methods.h"
#include "worker/engine/score.h"

namespace fedflock {
namespace {

// Clients are scored in waves whose models hold about this many floats.
constexpr int64_t kWaveFloats = int64_t{4} << 20;
constexpr int64_t kMaxWave = 16'384;

// Puts each trained model where it started from.
class InPlace final : public ResultSink {
 public:
  InPlace(const ModelState& models, absl::Span<const Visit> visits)
      : models_(models), visits_(visits) {}

  void Add(int /*thread*/, const Positions& positions, const ModelState& states) override {
    for (int64_t i = 0; i < std::ssize(positions.host); ++i) {
      const int64_t row = visits_[positions.host[i]].start_row;
      models_.floats[row].copy_(states.floats[i]);
      models_.integers[row].copy_(states.integers[i]);
    }
  }

 private:
  const ModelState& models_;
  const absl::Span<const Visit> visits_;
};

absl::Status FineTune(const MethodContext& context, int64_t round,
                      absl::Span<const int64_t> clients, const ModelState& models,
                      const std::atomic<bool>& cancelled) {
  const pb::Experiment& experiment = context.job.experiment;
  std::vector<Visit> visits;
  for (int64_t row = 0; row < std::ssize(clients); ++row) {
    const int64_t size = context.job.store.ClientSize(clients[row]);
    if (size == 0) continue;
    // No round of training has the draws of a negative one.
    visits.push_back({.client = clients[row],
                      .round = -round,
                      .start_row = row,
                      .steps = experiment.evaluation().fine_tune_epochs() *
                               StepsInEpoch(experiment.client(), size)});
  }
  std::ranges::stable_sort(visits, std::greater(), &Visit::steps);
  InPlace sink(models, visits);
  RETURN_IF_ERROR(context.engine.Train({visits, models, 1, cancelled}, sink).status());
  context.device.Enter(pb::Activity::EVALUATE);
  return absl::OkStatus();
}

absl::Status ScoreWithMargins(const MethodContext& context, const ModelState& models,
                              absl::Span<const Query> queries, pb::Report::Round& report) {
  const Table& table = context.job.store.test();
  std::vector<Score> scores(queries.size());
  std::vector<std::vector<float>> margins(queries.size());
  RETURN_IF_ERROR(context.engine.Predict(
      models, table, queries, [&](int /*thread*/, int64_t query, absl::Span<const float> outputs) {
        const absl::Span<const int32_t> rows = queries[query].rows;
        scores[query] = ScoreOutputs(context.job.experiment.model().loss(), outputs, table, rows);
        for (size_t i = 0; i < rows.size(); ++i)
          margins[query].push_back(MarginOf(outputs, i, rows.size()));
      }));
  for (size_t query = 0; query < queries.size(); ++query) {
    report.add_client_losses(scores[query].loss);
    report.add_client_correct(scores[query].correct);
    report.mutable_margins()->Add(margins[query].begin(), margins[query].end());
  }
  return absl::OkStatus();
}

absl::Status ScoreSums(const MethodContext& context, const ModelState& models,
                       absl::Span<const Query> queries, pb::Report::Round& report) {
  ASSIGN_OR_RETURN(const at::Tensor scores, context.engine.ScoreEach(models, queries));
  const at::Tensor host = context.device.Download(scores).Wait();
  for (size_t query = 0; query < queries.size(); ++query) {
    report.add_client_losses(host.const_data_ptr<double>()[2 * query]);
    report.add_client_correct(host.const_data_ptr<double>()[2 * query + 1]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ScoreClients(const MethodContext& context, const pb::Command::Round& plan,
                          const std::atomic<bool>& cancelled, pb::Report::Round& report) {
  const Job& job = context.job;
  const bool tunes = job.experiment.evaluation().fine_tune_epochs() > 0;
  const bool differ = tunes || context.personal != nullptr;
  const bool two_classes = HasTwoClasses(job.experiment.model(), job.model, job.store);
  const int64_t wave =
      differ ? std::max(std::min(kWaveFloats / context.layout().float_size(), kMaxWave),
                        context.engine.clients_in_flight())
             : kMaxWave;
  report.clear_client_losses();
  report.clear_client_correct();
  report.clear_margins();
  const absl::Span<const int64_t> all = plan.scored_clients();
  for (int64_t first = 0; first < std::ssize(all); first += wave) {
    if (cancelled) return absl::CancelledError("the run was cancelled");
    const absl::Span<const int64_t> clients = all.subspan(first, wave);
    const ModelState models = context.GlobalCopies(differ ? std::ssize(clients) : 1);
    if (context.personal != nullptr)
      context.personal->rows.Read(clients, context.personal->form.PartsOf(models));
    if (tunes) RETURN_IF_ERROR(FineTune(context, plan.round(), clients, models, cancelled));
    std::vector<Query> queries;
    queries.reserve(clients.size());
    for (int64_t i = 0; i < std::ssize(clients); ++i)
      queries.push_back({differ ? i : 0, job.store.LocalTestRows(clients[i])});
    RETURN_IF_ERROR((two_classes ? ScoreWithMargins : ScoreSums)(context, models, queries, report));
  }
  return context.memory.Commit({});
}

absl::StatusOr<Weights> GatherPersonalTensors(const MethodContext& context) {
  const RowForm& form = context.personal->form;
  const at::Tensor global =
      context.device.Download(at::cat(form.PartsOf(context.GlobalCopies(1)), 1)).Wait();
  Weights weights;
  int64_t next = 0;
  const auto fill_up_to = [&](int64_t client) {
    for (; next < client; ++next) form.Unpack(global.const_data_ptr<float>(), weights);
  };
  RETURN_IF_ERROR(context.memory.Collect(
      *context.personal, [&](absl::Span<const int64_t> clients, const at::Tensor& rows) {
        for (int64_t i = 0; i < std::ssize(clients); ++i, ++next) {
          fill_up_to(clients[i]);
          form.Unpack(rows.const_data_ptr<float>() + i * form.width(), weights);
        }
      }));
  if (context.collective.rank() == 0) fill_up_to(context.job.store.clients());
  return weights;
}

}  // namespace fedflock
