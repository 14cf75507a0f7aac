#pragma once

#include <algorithm>
#include <cmath>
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

// `fraction` of `count`, as the decimal fraction that the user wrote would give it: 0.07 of 100
// is 7.
inline int64_t ShareRoundedUp(double fraction, int64_t count) {
  return static_cast<int64_t>(std::ceil(fraction * static_cast<double>(count) * (1 - 1e-14)));
}
inline int64_t ShareRoundedDown(double fraction, int64_t count) {
  return static_cast<int64_t>(fraction * static_cast<double>(count) * (1 + 1e-14));
}

// What a client does each time that it trains.
struct LocalWork {
  int64_t steps = 0;
  int64_t examples = 0;
};

inline int64_t StepsInEpoch(const pb::Client& client, int64_t rows) {
  return client.batch_size() == kWord ? 1 : CeilDiv(rows, client.batch_size());
}

// With `steps` of 0, the client takes as many as the experiment says.
inline LocalWork LocalWorkOf(const pb::Experiment& experiment, int64_t rows, int64_t steps = 0) {
  if (rows == 0) return {};
  const pb::Client& client = experiment.client();
  const int64_t in_epoch = StepsInEpoch(client, rows);
  if (experiment.federated().algorithm().has_fedsgd()) return {in_epoch, rows};
  if (steps == 0)
    steps = std::min(client.epochs() * in_epoch,
                     client.has_max_steps() ? client.max_steps() : INT64_MAX);
  return {steps, steps / in_epoch * rows + steps % in_epoch * client.batch_size()};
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
