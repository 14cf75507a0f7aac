#pragma once

#include <memory>

#include "worker/gossip/protocol.h"

namespace fedflock {

// How the nodes of a pairwise protocol choose peers and treat models. This class is the plain kind.
// Sampled and partitioned nodes differ from it only in their messages and merges.
class NodeKind {
 public:
  static std::unique_ptr<NodeKind> Make(const World& world);

  explicit NodeKind(const World& world) : world_(world) {}
  virtual ~NodeKind() = default;

  // For a node that has neighbours and is about to send a request.
  virtual int32_t PrepareToSend(Node& node, int64_t /*tick*/) {
    return world_.graph.Neighbour(node.id, node.random.Below(world_.graph.Degree(node.id)));
  }
  // The `detail` of a message with the node's model.
  virtual int32_t Detail(Node& /*node*/) { return 0; }
  // It may move from `message`.
  virtual absl::Status Take(Node& node, Message& message, int64_t /*tick*/) {
    world_.merger.Consume(node, message);
    return absl::OkStatus();
  }
  virtual void Archive(GossipArchive& /*archive*/) {}

 protected:
  const World world_;
};

std::unique_ptr<NodeKind> MakePens(const World& world);

}  // namespace fedflock
