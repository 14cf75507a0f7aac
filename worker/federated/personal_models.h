#pragma once

#include "worker/federated/method.h"

// The model of each single client: the global one, with whatever the client has of its own.
namespace fedflock {

// Scores the plan's `scored_clients` on their own test rows, after any fine-tuning.
absl::Status ScoreClients(const MethodContext& context, const pb::Command::Round& plan,
                          const std::atomic<bool>& cancelled, pb::Report::Round& report);

// All ranks call it. Rank 0 gets the personal tensors of all clients, one after another.
absl::StatusOr<Weights> GatherPersonalTensors(const MethodContext& context);

}  // namespace fedflock
