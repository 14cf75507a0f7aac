#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "common/gossip/churn.h"
#include "worker/gossip/gossip_archive.h"
#include "worker/gossip/node.h"
#include "worker/gossip/row_format.h"

namespace fedflock {

// The simulated network: it loses, delays and counts messages, and knows who is there.
class PostOffice {
 public:
  enum class Kind : uint8_t { kRequest, kReply };

  // `churn` may be null.
  PostOffice(const Job& job, const RowFormat& format, std::unique_ptr<Churn> churn);

  // In all calls, `tick` must never fall.
  bool IsPresent(int32_t node, int64_t tick) {
    return churn_ == nullptr || churn_->IsPresent(node, tick);
  }

  // The draws come from the sender's `random`.
  void Post(Message message, Kind kind, RandomStream& random, int64_t tick);
  // Hands over the requests that are due, then the replies, each in the order of their posting.
  // `handle` may post more, and will use the receiver among `nodes`.
  absl::Status Deliver(int64_t tick, absl::Span<const Node> nodes,
                       absl::FunctionRef<absl::Status(Message&, Kind)> handle);

  // For a request that takes no time: counts it, and says whether it arrives.
  bool Carries(const Message& message, RandomStream& random, int64_t tick);
  // Counts so many more requests like `message`.
  void CountSent(const Message& message, int64_t copies = 1);

  // The messages on their way, by the tick at which they are due.
  void Archive(GossipArchive& archive);

  // What was counted since the last call.
  pb::Traffic TakeTraffic() { return std::exchange(traffic_, {}); }

 private:
  struct Due {
    std::vector<Message> requests;
    std::vector<Message> replies;
  };

  int64_t BytesOf(const Message& message) const;
  // Each counts the message if it is lost.
  bool Drops(const Message& message, RandomStream& random);
  bool Reaches(const Message& message, int64_t tick);
  void CountLost(const Message& message);
  int64_t DelayOf(const Message& message, RandomStream& random) const;

  const pb::Gossip& gossip_;
  const int64_t seed_;
  const RowFormat& format_;
  const std::unique_ptr<Churn> churn_;
  // Of a message with a model that is not partitioned.
  const int64_t model_bytes_;
  absl::node_hash_map<int64_t, Due> calendar_;
  pb::Traffic traffic_;
};

}  // namespace fedflock
