#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/time/time.h"
#include "common/experiment/schema.h"
#include "common/shape.h"
#include "proto/experiment.pb.h"

// What the coordinator and the workers must agree on, beyond the messages.
namespace fedflock {

// The test set is scored in batches of this many rows, whoever scores them, so that the figures do
// not depend on the number of workers.
inline constexpr int64_t kTestBatchRows = 128;

// The longest wait for another process to finish its part of a round. A dead or frozen one is
// noticed much sooner, by its connection.
inline constexpr absl::Duration kRoundTimeout = absl::Hours(24);

inline int64_t ClientWeight(const pb::Federated& federated, int64_t rows) {
  return federated.weighting() == pb::Federated::uniform && rows > 0 ? 1 : rows;
}

// The clients that can train in one round.
inline int64_t CohortSize(const pb::Experiment& experiment, int64_t clients) {
  const int64_t size = experiment.federated().clients_per_round();
  return experiment.has_gossip() || size == kWord ? clients : size;
}

// What a client does each time that it trains.
struct LocalWork {
  int64_t steps = 0;
  int64_t examples = 0;
};

inline LocalWork LocalWorkOf(const pb::Experiment& experiment, int64_t rows) {
  if (rows == 0) return {};
  const pb::Client& client = experiment.client();
  const int64_t batch = client.batch_size() == kWord ? rows : client.batch_size();
  const int64_t in_epoch = CeilDiv(rows, batch);
  if (experiment.federated().algorithm().has_fedsgd()) return {in_epoch, rows};
  const int64_t steps = client.max_steps();
  if (!client.has_max_steps() || steps >= client.epochs() * in_epoch)
    return {client.epochs() * in_epoch, client.epochs() * rows};
  return {steps, steps / in_epoch * rows + steps % in_epoch * batch};
}

// Whether a node mixes its neighbours' models all at once, and does not merge them one by one.
inline bool MixesNeighbours(const pb::Gossip& gossip) {
  return gossip.protocol() == pb::Gossip::dsgd || gossip.protocol() == pb::Gossip::all_to_all;
}

// Whether each round ends with every node at the mean of all, which takes no work for each edge.
inline bool AveragesAll(const pb::Gossip& gossip) {
  return gossip.protocol() == pb::Gossip::dsgd && gossip.topology().has_complete() &&
         gossip.drop() == 0 && gossip.online() == 1 && gossip.churn().has_none();
}

}  // namespace fedflock
