#include "worker/gossip/post_office.h"

#include "common/model/graph.h"

namespace fedflock {
namespace {

constexpr int64_t kValueBytes = 4;

int64_t ModelBytes(const Job& job, const RowFormat& format) {
  const pb::NodeKind& node = job.experiment.gossip().node();
  if (node.has_sampled()) return (format.sample_size() + 1) * kValueBytes;
  int64_t bytes = StateBytes(job.model);
  if (job.experiment.model().name().has_matrix_factorisation()) {
    // Ages are free, as a whole model's is, and the user's own state stays behind.
    for (const int tensor : {kItemAges, kUserFactors, kUserBias})
      bytes -= ElementCount(job.model.state(tensor).shape()) * kValueBytes;
  }
  return bytes + (node.has_pass_through() ? kValueBytes : 0);
}

}  // namespace

PostOffice::PostOffice(const Job& job, const RowFormat& format, std::unique_ptr<Churn> churn)
    : gossip_(job.experiment.gossip()),
      seed_(job.experiment.seed()),
      format_(format),
      churn_(std::move(churn)),
      model_bytes_(ModelBytes(job, format)) {}

int64_t PostOffice::BytesOf(const Message& message) const {
  if (!message.model) return kValueBytes;
  if (!gossip_.node().has_partitioned()) return model_bytes_;
  return (std::ssize(format_.PartOffsets(message.detail)) + 1) * kValueBytes;
}

void PostOffice::CountSent(const Message& message, int64_t copies) {
  traffic_.set_messages_sent(traffic_.messages_sent() + copies);
  traffic_.set_bytes_sent(traffic_.bytes_sent() + copies * BytesOf(message));
}

void PostOffice::CountLost(const Message& message) {
  traffic_.set_messages_lost(traffic_.messages_lost() + 1);
  traffic_.set_bytes_lost(traffic_.bytes_lost() + BytesOf(message));
}

bool PostOffice::Drops(const Message& message, RandomStream& random) {
  const bool dropped = gossip_.drop() > 0 && random.Uniform() < gossip_.drop();
  if (dropped) CountLost(message);
  return dropped;
}

bool PostOffice::Reaches(const Message& message, int64_t tick) {
  const bool reached = IsPresent(message.receiver, tick) &&
                       (gossip_.online() == 1 ||
                        RandomStream(seed_, Purpose::kOnline, {message.receiver, tick}).Uniform() <
                            gossip_.online());
  if (!reached) CountLost(message);
  return reached;
}

int64_t PostOffice::DelayOf(const Message& message, RandomStream& random) const {
  const pb::Delay& delay = gossip_.delay();
  if (delay.has_uniform())
    return delay.uniform().min() + random.Below(delay.uniform().max() - delay.uniform().min() + 1);
  if (!delay.has_linear()) return delay.constant().ticks();
  const int64_t values = BytesOf(message) / kValueBytes;
  return static_cast<int64_t>(delay.linear().ticks_per_value() * static_cast<double>(values)) +
         delay.linear().overhead();
}

void PostOffice::Post(Message message, Kind kind, RandomStream& random, int64_t tick) {
  if (kind == Kind::kRequest) CountSent(message);
  if (Drops(message, random)) return;
  Due& due = calendar_[tick + DelayOf(message, random)];
  (kind == Kind::kRequest ? due.requests : due.replies).push_back(std::move(message));
}

bool PostOffice::Carries(const Message& message, RandomStream& random, int64_t tick) {
  CountSent(message);
  return !Drops(message, random) && Reaches(message, tick);
}

absl::Status PostOffice::Deliver(int64_t tick, absl::Span<const Node> nodes,
                                 absl::FunctionRef<absl::Status(Message&, Kind)> handle) {
  const auto found = calendar_.find(tick);
  if (found == calendar_.end()) return absl::OkStatus();
  Due& due = found->second;
  for (const Kind kind : {Kind::kRequest, Kind::kReply}) {
    std::vector<Message>& messages = kind == Kind::kRequest ? due.requests : due.replies;
    // By index, since `handle` may add to the list.
    for (size_t i = 0; i < messages.size(); ++i) {
      PrefetchNodes(nodes, absl::MakeConstSpan(messages).subspan(i), &Message::receiver);
      if (i + 2 * kPrefetchAhead < messages.size())
        __builtin_prefetch(messages[i + 2 * kPrefetchAhead].model.get());
      Message message = std::move(messages[i]);
      if (!Reaches(message, tick)) continue;
      if (kind == Kind::kReply) CountSent(message);
      RETURN_IF_ERROR(handle(message, kind));
    }
  }
  calendar_.erase(tick);
  return absl::OkStatus();
}

void PostOffice::Archive(GossipArchive& archive) {
  std::vector<int64_t> ticks;
  ticks.reserve(calendar_.size());
  for (const auto& [tick, due] : calendar_) ticks.push_back(tick);
  std::ranges::sort(ticks);
  archive.state().Size(ticks);
  for (int64_t& tick : ticks) {
    archive.state().Integer(tick);
    archive.Messages(calendar_[tick].requests);
    archive.Messages(calendar_[tick].replies);
  }
}

}  // namespace fedflock
