#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/gossip/topology.h"
#include "worker/gossip/evaluator.h"
#include "worker/gossip/gossip_archive.h"
#include "worker/gossip/merger.h"
#include "worker/gossip/post_office.h"

namespace fedflock {

// What a protocol acts on. All of it must outlive the protocol.
struct World {
  const Job& job;
  // That of the current round.
  const Topology& graph;
  std::vector<Node>& nodes;
  PostOffice& post;
  Program& program;
  Merger& merger;
  Evaluator& evaluator;

  const pb::Gossip& gossip() const { return job.experiment.gossip(); }
};

// The behaviour of the nodes, as a plain simulation of one event after another.
class Protocol {
 public:
  virtual ~Protocol() = default;

  // Rounds count from 1. Some of the round's work may be left in the program.
  virtual absl::Status PlayRound(int64_t round) = 0;
  // Walks what it keeps from round to round.
  virtual void Archive(GossipArchive& /*archive*/) {}
};

// A protocol whose nodes act at their timeouts, and when messages arrive.
class EventHandler {
 public:
  virtual ~EventHandler() = default;

  virtual void Timeout(Node& node, int64_t tick) = 0;
  virtual absl::Status Receive(Node& node, Message& message, PostOffice::Kind kind,
                               int64_t tick) = 0;
  virtual void Archive(GossipArchive& archive) = 0;
};

// Has every node train once, and then runs the clock.
std::unique_ptr<Protocol> MakeTickLoop(const World& world, std::unique_ptr<EventHandler> handler);

// `push`, `pull` and `push_pull`.
std::unique_ptr<EventHandler> MakePairwise(const World& world);
std::unique_ptr<EventHandler> MakeAllToAll(const World& world);
std::unique_ptr<Protocol> MakeDsgd(const World& world);

}  // namespace fedflock
