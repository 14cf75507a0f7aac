#include "worker/gossip/evaluator.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fedflock {
namespace {

// Bounds the memory of the scores of a million nodes.
constexpr size_t kQueriesAtOnce = 16'384;

std::string NameOf(std::string_view prefix, Figure figure) {
  return absl::StrCat(prefix, kFigureNames[static_cast<size_t>(figure)]);
}

}  // namespace

Evaluator::Evaluator(const RowContext& context, ModelRows& rows, Program& program, Merger& merger,
                     Collective& collective, Device& clock)
    : context_(context),
      store_(context.job.store),
      rows_(rows),
      program_(program),
      merger_(merger),
      collective_(collective),
      clock_(clock),
      scorers_(context.pool.size(), Scorer(context.job)) {}

absl::StatusOr<std::vector<Scores>> Evaluator::Score(const Table& table,
                                                     absl::Span<const Query> queries) {
  std::vector<Scores> scores(queries.size());
  RETURN_IF_ERROR(rows_.Predict(
      table, queries, [&](int thread, int64_t query, absl::Span<const float> outputs) {
        scores[query] = scorers_[thread].Score(outputs, table, queries[query].rows);
      }));
  return scores;
}

absl::StatusOr<std::vector<double>> Evaluator::Judge(const Node& node, std::vector<Model> models,
                                                     Figure figure) {
  for (Model& model : models) model = program_.Fetch(model, node.worker);
  RETURN_IF_ERROR(program_.Run());
  std::vector<int64_t> bits(models.size());
  if (node.worker == collective_.rank()) {
    clock_.Enter(pb::Activity::TRAIN);
    std::vector<Query> queries;
    queries.reserve(models.size());
    for (const Model& model : models) queries.push_back({model->row, store_.ClientRows(node.id)});
    ASSIGN_OR_RETURN(const std::vector<Scores> scores, Score(store_.train(), queries));
    for (size_t i = 0; i < bits.size(); ++i) bits[i] = std::bit_cast<int64_t>(scores[i][figure]);
  }
  ASSIGN_OR_RETURN(const std::vector<int64_t> all, GatherAll(collective_, context_.device, bits));
  clock_.Enter(pb::Activity::GATHER);
  std::vector<double> answers(bits.size());
  for (size_t i = 0; i < bits.size(); ++i)
    answers[i] = std::bit_cast<double>(all[node.worker * bits.size() + i]);
  return answers;
}

absl::StatusOr<at::Tensor> Evaluator::Mean(absl::Span<const Node> nodes, pb::Tally* distances) {
  std::vector<Model> aligned;
  for (const Node& node : merger_.aligns() ? nodes : nodes.first(0)) {
    aligned.push_back(merger_.Align(node.model, nodes[0].model, node.worker));
    RETURN_IF_ERROR(program_.RunIfFull());
  }
  RETURN_IF_ERROR(program_.Run());
  clock_.Enter(pb::Activity::EVALUATE);
  std::vector<int32_t> own_rows;
  for (const Node& node : nodes) {
    if (node.worker == collective_.rank())
      own_rows.push_back((aligned.empty() ? node.model : aligned[node.id])->row);
  }
  ASSIGN_OR_RETURN(at::Tensor mean,
                   MeanOfNodes(context_, rows_, own_rows, std::ssize(nodes), collective_));
  if (distances == nullptr) return mean;
  ASSIGN_OR_RETURN(const std::vector<double> squares, rows_.SquaredDistances(own_rows, mean));
  Tally tally;
  for (const double square : squares) tally.Add(square);
  *distances = tally.ToProto();
  return mean;
}

std::vector<const Node*> Evaluator::ScoredNodes(int64_t round, absl::Span<const Node> nodes) const {
  const pb::Experiment& experiment = context_.job.experiment;
  const double fraction = experiment.evaluation().node_fraction();
  const bool all = fraction == 0 || fraction == 1;
  const int64_t count =
      all ? std::ssize(nodes)
          : std::max<int64_t>(static_cast<int64_t>(fraction * static_cast<double>(nodes.size())),
                              1);
  RandomStream random(experiment.seed(), Purpose::kScoredNodes, {round});
  std::vector<const Node*> scored;
  for (int64_t i = 0; i < count; ++i) {
    const Node& node = nodes[all ? i : random.Below(std::ssize(nodes))];
    if (node.worker == collective_.rank()) scored.push_back(&node);
  }
  return scored;
}

absl::Status Evaluator::Report(std::string_view prefix, absl::Span<const Query> queries,
                               pb::Report::GossipRound& report) {
  const absl::Span<const Figure> figures = scorers_[0].figures();
  std::vector<Tally> tallies(figures.size());
  for (size_t first = 0; first < queries.size(); first += kQueriesAtOnce) {
    if (context_.cancelled) return absl::CancelledError("the run was cancelled");
    ASSIGN_OR_RETURN(const std::vector<Scores> scores,
                     Score(store_.test(), queries.subspan(first, kQueriesAtOnce)));
    for (const Scores& node : scores) {
      for (size_t i = 0; i < figures.size(); ++i) tallies[i].Add(node[figures[i]]);
    }
  }
  for (size_t i = 0; i < figures.size(); ++i) {
    pb::Report::GossipRound::Score& score = *report.add_scores();
    score.set_name(NameOf(prefix, figures[i]));
    *score.mutable_nodes() = tallies[i].ToProto();
  }
  return absl::OkStatus();
}

absl::Status Evaluator::ReportMean(const at::Tensor& mean, pb::Report::GossipRound& report) {
  const Model model = program_.Declare(collective_.rank());
  RETURN_IF_ERROR(program_.Fill({model}, mean));
  ASSIGN_OR_RETURN(const std::vector<Scores> scores,
                   Score(store_.test(), {{model->row, store_.test_rows()}}));
  for (const Figure figure : scorers_[0].figures()) {
    pb::RoundMetrics::Figure& score = *report.add_mean_model();
    score.set_name(NameOf("mean_model_", figure));
    score.set_value(scores[0][figure]);
  }
  return absl::OkStatus();
}

absl::Status Evaluator::Evaluate(int64_t round, absl::Span<const Node> nodes,
                                 pb::Report::GossipRound& report) {
  ASSIGN_OR_RETURN(const at::Tensor mean, Mean(nodes, report.mutable_squared_distances()));
  const std::vector<const Node*> scored = ScoredNodes(round, nodes);
  // A model with private state says nothing about other nodes' rows.
  if (!store_.test_rows().empty() && context_.format.private_end() == 0) {
    std::vector<Query> queries;
    queries.reserve(scored.size());
    for (const Node* node : scored) queries.push_back({node->model->row, store_.test_rows()});
    RETURN_IF_ERROR(Report("test_", queries, report));
    if (collective_.rank() == 0) RETURN_IF_ERROR(ReportMean(mean, report));
  }
  if (!store_.has_local_tests()) return absl::OkStatus();
  std::vector<Query> queries;
  for (const Node* node : scored) {
    const absl::Span<const int32_t> rows = store_.LocalTestRows(node->id);
    if (!rows.empty()) queries.push_back({node->model->row, rows});
  }
  return Report("local_", queries, report);
}

}  // namespace fedflock
