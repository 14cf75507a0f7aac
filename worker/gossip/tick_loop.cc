#include "worker/gossip/protocol.h"
#include "worker/gossip/timeouts.h"

namespace fedflock {
namespace {

class TickLoop final : public Protocol {
 public:
  TickLoop(const World& world, std::unique_ptr<EventHandler> handler)
      : world_(world),
        handler_(std::move(handler)),
        timeouts_(world.job.experiment, world.graph.nodes()) {}

  absl::Status PlayRound(int64_t round) override {
    if (round == 1) RETURN_IF_ERROR(TrainAll());
    timeouts_.StartRound(round);
    const int64_t length = world_.gossip().round_ticks();
    for (int64_t tick = (round - 1) * length; tick < round * length; ++tick) {
      RETURN_IF_ERROR(FireTimeouts(tick));
      RETURN_IF_ERROR(
          world_.post.Deliver(tick, world_.nodes, [&](Message& message, PostOffice::Kind kind) {
            RETURN_IF_ERROR(handler_->Receive(world_.nodes[message.receiver], message, kind, tick));
            return world_.program.RunIfFull();
          }));
    }
    return absl::OkStatus();
  }

  void Archive(GossipArchive& archive) override { handler_->Archive(archive); }

 private:
  absl::Status TrainAll() {
    for (Node& node : world_.nodes) {
      world_.merger.Train(node);
      RETURN_IF_ERROR(world_.program.RunIfFull());
    }
    return absl::OkStatus();
  }

  absl::Status FireTimeouts(int64_t tick) {
    const absl::Span<const int32_t> due = timeouts_.At(tick);
    for (int64_t i = 0; i < std::ssize(due); ++i) {
      PrefetchNodes(world_.nodes, due.subspan(i), std::identity());
      const int32_t node = due[i];
      if (world_.post.IsPresent(node, tick)) handler_->Timeout(world_.nodes[node], tick);
      RETURN_IF_ERROR(world_.program.RunIfFull());
    }
    return absl::OkStatus();
  }

  const World world_;
  const std::unique_ptr<EventHandler> handler_;
  Timeouts timeouts_;
};

}  // namespace

std::unique_ptr<Protocol> MakeTickLoop(const World& world, std::unique_ptr<EventHandler> handler) {
  return std::make_unique<TickLoop>(world, std::move(handler));
}

}  // namespace fedflock
