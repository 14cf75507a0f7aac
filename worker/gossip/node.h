#pragma once

#include <cstdint>
#include <functional>

#include "common/random.h"
#include "worker/gossip/model.h"
#include "worker/prefetch.h"

namespace fedflock {

// Every worker plans the events of every node, so each has one of these for all of them.
struct Node {
  Model model;
  // All that the node decides by chance, in the order of its events.
  RandomStream random;
  int64_t updates = 0;
  int32_t id = 0;
  int32_t worker = 0;
  // Of training data.
  int32_t rows = 0;
  int32_t tokens = 0;
};

// For a loop whose items, from the current one on, are `upcoming`: asks for the nodes and versions
// that later ones name. With many nodes the planner would otherwise mostly wait for memory.
template <typename Item, typename NodeOf>
void PrefetchNodes(absl::Span<const Node> nodes, absl::Span<const Item> upcoming, NodeOf node_of) {
  if (std::ssize(upcoming) <= 4 * kPrefetchAhead) return;
  Prefetch(&nodes[std::invoke(node_of, upcoming[4 * kPrefetchAhead])], sizeof(Node));
  __builtin_prefetch(nodes[std::invoke(node_of, upcoming[2 * kPrefetchAhead])].model.get());
}

struct Message {
  // None in a request to pull.
  Model model;
  int32_t sender = 0;
  int32_t receiver = 0;
  // The part of a partitioned model, or the degree of a pass-through sender.
  int32_t detail = 0;
  // What the receiver gives the model when it mixes.
  float weight = 0;
};

}  // namespace fedflock
