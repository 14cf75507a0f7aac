#include "worker/gossip/node_kinds.h"

namespace fedflock {
namespace {

class Partitioned final : public NodeKind {
 public:
  using NodeKind::NodeKind;

  int32_t Detail(Node& node) override {
    return static_cast<int32_t>(node.random.Below(world_.job.AgedParts()));
  }
};

class PassThrough final : public NodeKind {
 public:
  using NodeKind::NodeKind;

  int32_t Detail(Node& node) override { return world_.graph.Degree(node.id); }

  absl::Status Take(Node& node, Message& message, int64_t tick) override {
    const int32_t degree = world_.graph.Degree(node.id);
    if (node.random.Uniform() * degree < message.detail || degree == 0)
      return NodeKind::Take(node, message, tick);
    world_.merger.Pass(node, message.model);
    return absl::OkStatus();
  }
};

class CacheNeighbour final : public NodeKind {
 public:
  explicit CacheNeighbour(const World& world) : NodeKind(world), caches_(world.nodes.size()) {}

  int32_t PrepareToSend(Node& node, int64_t tick) override {
    if (std::vector<Message>& cache = caches_[node.id]; !cache.empty()) {
      const int64_t chosen = node.random.Below(std::ssize(cache));
      places_[{node.id, cache.back().sender}] = chosen;
      places_.erase({node.id, cache[chosen].sender});
      std::swap(cache[chosen], cache.back());
      world_.merger.Consume(node, cache.back());
      cache.pop_back();
    }
    return NodeKind::PrepareToSend(node, tick);
  }

  absl::Status Take(Node& node, Message& message, int64_t /*tick*/) override {
    std::vector<Message>& cache = caches_[node.id];
    const auto [place, fresh] = places_.try_emplace({node.id, message.sender}, std::ssize(cache));
    (fresh ? cache.emplace_back() : cache[place->second]) = std::move(message);
    return absl::OkStatus();
  }

  void Archive(GossipArchive& archive) override {
    for (std::vector<Message>& cache : caches_) {
      archive.Messages(cache);
      for (int64_t i = 0; i < std::ssize(cache); ++i)
        places_[{cache[i].receiver, cache[i].sender}] = i;
    }
  }

 private:
  std::vector<std::vector<Message>> caches_;
  // Where in a node's cache a sender's model is. A hub's cache is too long to search.
  absl::flat_hash_map<std::pair<int32_t, int32_t>, int64_t> places_;
};

}  // namespace

std::unique_ptr<NodeKind> NodeKind::Make(const World& world) {
  const pb::NodeKind& kind = world.gossip().node();
  if (kind.has_partitioned()) return std::make_unique<Partitioned>(world);
  if (kind.has_pass_through()) return std::make_unique<PassThrough>(world);
  if (kind.has_cache_neighbour()) return std::make_unique<CacheNeighbour>(world);
  return kind.has_pens() ? MakePens(world) : std::make_unique<NodeKind>(world);
}

}  // namespace fedflock
