#include "worker/gossip/node_kinds.h"
#include "worker/gossip/tokens.h"

namespace fedflock {
namespace {

using Kind = PostOffice::Kind;

class Pairwise final : public EventHandler {
 public:
  explicit Pairwise(const World& world)
      : world_(world),
        protocol_(world.gossip().protocol()),
        tokens_(world.gossip().tokens()),
        node_kind_(NodeKind::Make(world)) {}

  void Timeout(Node& node, int64_t tick) override {
    if (world_.graph.Degree(node.id) == 0) return;
    if (tokens_.has_proactive() || node.random.Uniform() < ProactiveChance(tokens_, node.tokens)) {
      Request(node, tick);
    } else if (node.tokens < INT32_MAX) {
      ++node.tokens;
    }
  }

  absl::Status Receive(Node& node, Message& message, Kind kind, int64_t tick) override {
    if (protocol_ == pb::Gossip::push && !tokens_.has_proactive())
      return React(node, message, tick);
    const int32_t sender = message.sender;
    if (message.model) RETURN_IF_ERROR(node_kind_->Take(node, message, tick));
    if (protocol_ != pb::Gossip::push && kind == Kind::kRequest)
      world_.post.Post(WithModel(node, sender), Kind::kReply, node.random, tick);
    return absl::OkStatus();
  }

  void Archive(GossipArchive& archive) override { node_kind_->Archive(archive); }

 private:
  Message WithModel(Node& node, int32_t receiver) {
    return {node.model, node.id, receiver, node_kind_->Detail(node)};
  }

  void Request(Node& node, int64_t tick) {
    const int32_t peer = node_kind_->PrepareToSend(node, tick);
    world_.post.Post(protocol_ == pb::Gossip::pull ? Message{.sender = node.id, .receiver = peer}
                                                   : WithModel(node, peer),
                     Kind::kRequest, node.random, tick);
  }

  absl::Status React(Node& node, Message& message, int64_t tick) {
    ASSIGN_OR_RETURN(const double utility, UtilityOf(node, message));
    RETURN_IF_ERROR(node_kind_->Take(node, message, tick));
    const double draw = tokens_.has_randomised() ? node.random.Uniform() : 0;
    if (world_.graph.Degree(node.id) == 0) return absl::OkStatus();
    const int64_t count = Reactions(tokens_, node.tokens, utility, draw);
    node.tokens = static_cast<int32_t>(std::max<int64_t>(node.tokens - count, 0));
    for (int64_t i = 0; i < count; ++i) Request(node, tick);
    return absl::OkStatus();
  }

  absl::StatusOr<double> UtilityOf(const Node& node, const Message& message) {
    const pb::Utility& utility = world_.gossip().utility();
    if (utility.has_constant()) return utility.constant().value();
    if (utility.has_not_younger()) {
      const size_t part = world_.job.AgedParts() > 0 ? message.detail : 0;
      return message.model->ages[part] >= node.model->ages[part] ? 1 : 0;
    }
    // Scoring ends the window of planned work, so it is done only where the answer matters.
    if (node.rows == 0 ||
        Reactions(tokens_, node.tokens, 0, 0) == Reactions(tokens_, node.tokens, 1, 0))
      return 0;
    ASSIGN_OR_RETURN(
        const std::vector<double> losses,
        world_.evaluator.Judge(node, {node.model, world_.merger.Adopt(node, message.model)},
                               Figure::kLoss));
    return losses[1] < losses[0] ? 1 : 0;
  }

  const World world_;
  const pb::Gossip::Protocol protocol_;
  const pb::Tokens& tokens_;
  const std::unique_ptr<NodeKind> node_kind_;
};

}  // namespace

std::unique_ptr<EventHandler> MakePairwise(const World& world) {
  return std::make_unique<Pairwise>(world);
}

}  // namespace fedflock
