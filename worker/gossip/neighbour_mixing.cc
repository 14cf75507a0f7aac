// The protocols in which a node sends to all its neighbours, and mixes all that it gets.
#include <algorithm>

#include "common/protocol.h"
#include "worker/gossip/protocol.h"

namespace fedflock {
namespace {

template <typename Send>
void ToEachNeighbour(const World& world, const Node& node, Send send) {
  for (int32_t i = 0; i < world.graph.Degree(node.id); ++i) {
    const double weight = world.graph.MixingWeight(world.gossip().mixing(), node.id, i);
    send(Message{node.model, node.id, world.graph.Neighbour(node.id, i), 0,
                 static_cast<float>(weight)});
  }
}

class AllToAll final : public EventHandler {
 public:
  explicit AllToAll(const World& world) : world_(world), inboxes_(world.nodes.size()) {}

  void Timeout(Node& node, int64_t tick) override {
    if (std::vector<Message>& inbox = inboxes_[node.id]; !inbox.empty()) {
      KeepLatest(inbox);
      const bool trains_first = world_.gossip().on_receive() == pb::Gossip::update_merge;
      if (trains_first) TrainEach(node, inbox);
      world_.merger.MixIn(node, inbox);
      if (!trains_first) world_.merger.Train(node);
      inbox.clear();
    }
    ToEachNeighbour(world_, node, [&](Message message) {
      world_.post.Post(std::move(message), PostOffice::Kind::kRequest, node.random, tick);
    });
  }

  absl::Status Receive(Node& node, Message& message, PostOffice::Kind /*kind*/,
                       int64_t /*tick*/) override {
    inboxes_[node.id].push_back(std::move(message));
    return absl::OkStatus();
  }

  void Archive(GossipArchive& archive) override {
    for (std::vector<Message>& inbox : inboxes_) archive.Messages(inbox);
  }

 private:
  // Leaves each sender's last message, in the order of the senders.
  static void KeepLatest(std::vector<Message>& inbox) {
    std::ranges::reverse(inbox);
    std::ranges::stable_sort(inbox, {}, &Message::sender);
    inbox.erase(std::ranges::unique(inbox, {}, &Message::sender).begin(), inbox.end());
  }

  void TrainEach(Node& node, std::vector<Message>& inbox) const {
    for (Message& message : inbox) message.model = world_.merger.Adopt(node, message.model);
    world_.merger.Train(node);
    for (Message& message : inbox) message.model = world_.program.Train(node, message.model);
  }

  const World world_;
  std::vector<std::vector<Message>> inboxes_;
};

class Dsgd final : public Protocol {
 public:
  explicit Dsgd(const World& world) : world_(world), inboxes_(world.nodes.size()) {}

  absl::Status PlayRound(int64_t round) override {
    const int64_t tick = (round - 1) * world_.gossip().round_ticks();
    // Models that must be aligned give each node a mean of its own.
    const bool one_mean = AveragesAll(world_.gossip()) && !world_.merger.aligns();
    for (Node& node : world_.nodes) {
      if (!world_.post.IsPresent(node.id, tick)) continue;
      world_.merger.Train(node);
      if (!one_mean) Broadcast(node, tick);
      RETURN_IF_ERROR(world_.program.RunIfFull());
    }
    if (one_mean) return AverageAll();
    for (Node& node : world_.nodes) {
      if (inboxes_[node.id].empty()) continue;
      world_.merger.MixIn(node, inboxes_[node.id]);
      inboxes_[node.id].clear();
      RETURN_IF_ERROR(world_.program.RunIfFull());
    }
    return absl::OkStatus();
  }

 private:
  void Broadcast(Node& node, int64_t tick) {
    ToEachNeighbour(world_, node, [&](Message message) {
      if (world_.post.Carries(message, node.random, tick))
        inboxes_[message.receiver].push_back(std::move(message));
    });
  }

  absl::Status AverageAll() {
    world_.post.CountSent({world_.nodes[0].model}, world_.graph.edges());
    if (world_.nodes.size() == 1) return absl::OkStatus();
    std::vector<Program::Term> terms;
    terms.reserve(world_.nodes.size());
    for (const Node& node : world_.nodes)
      terms.push_back({&node.model, 1 / static_cast<double>(world_.nodes.size())});
    const Model mean = world_.merger.Sum(world_.nodes[0].worker, terms);
    for (Node& node : world_.nodes) {
      world_.merger.Pass(node, mean);
      RETURN_IF_ERROR(world_.program.RunIfFull());
    }
    return absl::OkStatus();
  }

  const World world_;
  std::vector<std::vector<Message>> inboxes_;
};

}  // namespace

std::unique_ptr<EventHandler> MakeAllToAll(const World& world) {
  return std::make_unique<AllToAll>(world);
}

std::unique_ptr<Protocol> MakeDsgd(const World& world) { return std::make_unique<Dsgd>(world); }

}  // namespace fedflock
