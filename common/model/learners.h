#pragma once

#include <cstdint>

#include "common/data/store.h"
#include "common/status.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

// The small learners: models with update rules of their own, in place of graphs and gradients.
namespace fedflock {

inline bool IsSmallLearner(const pb::Model& model) {
  const pb::ZooModel& name = model.name();
  return name.has_pegasos() || name.has_adaline() || name.has_matrix_factorisation() ||
         name.has_kmeans();
}

// The places of matrix factorisation's tensors in `ModelGraph::state`.
enum FactorisationTensor : uint8_t { kItemFactors, kItemBias, kItemAges, kUserFactors, kUserBias };

// The state of a small learner, sized to the data. It fails where the labels do not suit it.
absl::StatusOr<pb::ModelGraph> BuildSmallLearner(const pb::ZooModel& model, const Store& store);

}  // namespace fedflock
