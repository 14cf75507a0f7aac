#pragma once

#include <vector>

#include "worker/gossip/merger.h"
#include "worker/gossip/node_mean.h"
#include "worker/gossip/scores.h"

namespace fedflock {

// Scores nodes' models. All workers make each call together, and it runs the program first. The
// arguments must outlive it.
class Evaluator {
 public:
  // Phases are entered on `clock`.
  Evaluator(const RowContext& context, ModelRows& rows, Program& program, Merger& merger,
            Collective& collective, Device& clock);

  // One figure for each of `models`, on the training rows of a node that has some. All workers get
  // the same answer, on which their plans may then depend.
  absl::StatusOr<std::vector<double>> Judge(const Node& node, std::vector<Model> models,
                                            Figure figure);

  // As `MeanOfNodes`. This worker's nodes' squared distances from it go to `distances`, if given.
  absl::StatusOr<at::Tensor> Mean(absl::Span<const Node> nodes, pb::Tally* distances = nullptr);
  // Adds this worker's part of the round's scores to `report`.
  absl::Status Evaluate(int64_t round, absl::Span<const Node> nodes,
                        pb::Report::GossipRound& report);

 private:
  absl::StatusOr<std::vector<Scores>> Score(const Table& table, absl::Span<const Query> queries);
  absl::Status Report(std::string_view prefix, absl::Span<const Query> queries,
                      pb::Report::GossipRound& report);
  absl::Status ReportMean(const at::Tensor& mean, pb::Report::GossipRound& report);
  // Those of this worker, with any repeats.
  std::vector<const Node*> ScoredNodes(int64_t round, absl::Span<const Node> nodes) const;

  const RowContext context_;
  const Store& store_;
  ModelRows& rows_;
  Program& program_;
  Merger& merger_;
  Collective& collective_;
  Device& clock_;
  // One for each thread.
  std::vector<Scorer> scorers_;
};

}  // namespace fedflock
