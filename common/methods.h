#pragma once

#include <cstdint>
#include <vector>

#include "common/data/store.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"

// What follows from an experiment's methods, for the coordinator and the workers alike.
namespace fedflock {

// The label that PyTorch's losses leave out.
inline constexpr int64_t kUsualPadding = -100;

// Whether each client has tensors of its own, which it is scored with.
bool HasPersonalModels(const pb::Federated& federated);
// Whether the global model is whole, so that scoring it on the test set means something.
bool HasGlobalModel(const pb::Federated& federated);
// How many things each client carries from one round to another, each up to a model in size.
int64_t ClientStates(const pb::Federated& federated, const pb::ModelGraph& model);
// Whether the server needs all of a round's updates at once, and not just their sum.
bool NeedsEveryUpdate(const pb::Federated& federated, const pb::ModelGraph& model);

// The tensors of which each client has its own.
bool IsPersonal(const pb::Federated& federated, const pb::StateTensor& tensor);
pb::ModelGraph PersonalPart(const pb::Federated& federated, const pb::ModelGraph& model);

// The parameters that travel.
int64_t SharedValues(const pb::ModelGraph& model);
// How many of those `top_k` sends.
int64_t KeptValues(const pb::Compression::TopK& options, const pb::ModelGraph& model);

// The bytes that one client moves in one round.
struct RoundTrip {
  int64_t down = 0;
  int64_t up = 0;
};
RoundTrip RoundTripOf(const pb::Federated& federated, const pb::ModelGraph& model);

// The updates that a round is meant to combine.
int64_t UpdatesPerRound(const pb::Experiment& experiment, int64_t clients);

// It looks at every client.
int64_t ClientsWithRows(const Store& store);

// In ascending order.
std::vector<int64_t> Attackers(const pb::Experiment& experiment, int64_t clients);

inline bool HasAccuracy(const pb::Model& options, const pb::ModelGraph& model) {
  return options.loss() != pb::Model::mse && !model.eval().output().empty();
}

// Whether a model's one or two outputs choose between two classes, so that it has an AUC.
bool HasTwoClasses(const pb::Model& options, const pb::ModelGraph& model, const Store& store);

// Each attacker's labels are mirrored, between the least label of any client and the largest.
Store WithFlippedLabels(const pb::Experiment& experiment, const Store& store);

// Opens the store, pooled if the algorithm is.
absl::StatusOr<Store> OpenTrainingStore(const pb::Experiment& experiment, const pb::StoreRef& ref,
                                        const BlobStore& blobs);

}  // namespace fedflock
