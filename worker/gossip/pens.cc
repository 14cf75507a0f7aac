#include <algorithm>
#include <numeric>

#include "absl/container/btree_map.h"
#include "worker/gossip/node_kinds.h"

namespace fedflock {
namespace {

// Of a node and one peer.
struct Record {
  int64_t sent_to = 0;
  int64_t among_best = 0;
};

// Performance-based neighbour selection (Onoszko et al., 2021).
class Pens final : public NodeKind {
 public:
  explicit Pens(const World& world)
      : NodeKind(world),
        options_(world.gossip().node().pens()),
        search_end_(options_.search_rounds() * world.gossip().round_ticks()),
        searches_(world.nodes.size()) {}

  int32_t PrepareToSend(Node& node, int64_t tick) override {
    Search& search = searches_[node.id];
    if (tick < search_end_) {
      const int32_t peer = NodeKind::PrepareToSend(node, tick);
      ++search.records[peer].sent_to;
      return peer;
    }
    if (!search.over) search = {.over = true, .chosen = Choose(node.id)};
    const std::vector<int32_t>& chosen = search.chosen;
    if (chosen.empty()) return NodeKind::PrepareToSend(node, tick);
    return chosen[node.random.Below(std::ssize(chosen))];
  }

  absl::Status Take(Node& node, Message& message, int64_t tick) override {
    if (tick >= search_end_) return NodeKind::Take(node, message, tick);
    std::vector<Message>& held = searches_[node.id].held;
    const auto place = std::ranges::lower_bound(held, message.sender, {}, &Message::sender);
    const bool known = place != held.end() && place->sender == message.sender;
    *(known ? place : held.emplace(place)) = std::move(message);
    return std::ssize(held) < Sampled(node.id) ? absl::OkStatus() : MergeBest(node);
  }

  void Archive(GossipArchive& archive) override {
    StateArchive& state = archive.state();
    for (Search& search : searches_) {
      archive.Messages(search.held);
      std::vector<std::pair<int32_t, Record>> records(search.records.begin(), search.records.end());
      state.Size(records);
      for (auto& [peer, record] : records) {
        archive.NodeId(peer);
        state.Integer(record.sent_to);
        state.Integer(record.among_best);
        search.records[peer] = record;
      }
      state.Index(search.over, 2);
      state.Size(search.chosen);
      for (int32_t& peer : search.chosen) archive.NodeId(peer);
    }
  }

 private:
  struct Search {
    // By sender.
    std::vector<Message> held;
    absl::btree_map<int32_t, Record> records;
    bool over = false;
    std::vector<int32_t> chosen;
  };

  int64_t Sampled(int32_t node) const {
    return std::clamp<int64_t>(world_.graph.InDegree(node), 1, options_.sampled());
  }
  int64_t Top(int32_t node) const { return std::min(options_.top(), Sampled(node)); }

  absl::Status MergeBest(Node& node) {
    Search& search = searches_[node.id];
    const std::vector<Message> held = std::exchange(search.held, {});
    std::vector<size_t> ranking(held.size());
    std::iota(ranking.begin(), ranking.end(), 0);
    if (node.rows > 0 && Top(node.id) < std::ssize(held)) {
      std::vector<Model> models(held.size());
      std::ranges::transform(held, models.begin(), &Message::model);
      ASSIGN_OR_RETURN(const std::vector<double> accuracies,
                       world_.evaluator.Judge(node, std::move(models), Figure::kAccuracy));
      std::ranges::stable_sort(ranking, std::greater(), [&](size_t i) { return accuracies[i]; });
    }
    ranking.resize(Top(node.id));
    std::ranges::sort(ranking);
    std::vector<Message> best;
    for (const size_t i : ranking) {
      best.emplace_back(held[i]).weight = 1 / static_cast<float>(ranking.size() + 1);
      ++search.records[held[i].sender].among_best;
    }
    world_.merger.MixIn(node, best);
    world_.merger.Train(node);
    return absl::OkStatus();
  }

  // The neighbours that were among the best more often than chance would have it.
  std::vector<int32_t> Choose(int32_t node) const {
    std::vector<int32_t> chosen;
    for (const auto& [peer, record] : searches_[node].records) {
      if (record.among_best * Sampled(node) > record.sent_to * Top(node) &&
          world_.graph.HasEdge(node, peer)) {
        chosen.push_back(peer);
      }
    }
    return chosen;
  }

  const pb::NodeKind::Pens& options_;
  // A tick.
  const int64_t search_end_;
  std::vector<Search> searches_;
};

}  // namespace

std::unique_ptr<NodeKind> MakePens(const World& world) { return std::make_unique<Pens>(world); }

}  // namespace fedflock
