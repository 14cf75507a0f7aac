#include "worker/gossip/gossip_archive.h"

namespace fedflock {

void GossipArchive::Held(Model& model, int32_t holder) {
  // 0 is no model, and a new one has the next number.
  const int64_t next = std::ssize(models_) + 1;
  int64_t number =
      model && !state_.reading() ? numbers_.try_emplace(model.get(), next).first->second : 0;
  state_.Index(number, next + 1);
  if (number == next) {
    models_.push_back(state_.reading() ? program_.Declare(nodes_[holder].worker) : model);
    for (int64_t& age : models_.back()->ages) state_.Integer(age);
  }
  if (state_.reading() && number > 0) model = models_[number - 1];
}

void GossipArchive::Messages(std::vector<Message>& messages) {
  state_.Size(messages);
  for (Message& message : messages) {
    NodeId(message.sender);
    NodeId(message.receiver);
    state_.Index(message.detail, job_.AgedParts() > 0 ? job_.AgedParts() : std::ssize(nodes_));
    state_.Float(message.weight);
    Held(message.model, message.receiver);
  }
}

}  // namespace fedflock
