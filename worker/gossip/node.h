#pragma once

#include <cstdint>

#include "common/random.h"
#include "worker/gossip/model.h"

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
