#pragma once

#include <vector>

#include "worker/gossip/merge_share.h"
#include "worker/gossip/program.h"

namespace fedflock {

// What nodes do with the models that they get.
class Merger {
 public:
  Merger(const Job& job, Program& program);

  void Train(Node& node) { node.model = program_.Train(node, node.model); }
  // As `on_receive` says.
  void Consume(Node& node, const Message& message);
  // Keeps the received model as it is.
  void Pass(Node& node, const Model& received) { node.model = Adopt(node, received); }
  // Mixes one or more models in by their messages' weights. The node's own has the rest.
  void MixIn(Node& node, absl::Span<const Message> messages);

  // `received` on the node's worker, with the node's private state.
  Model Adopt(const Node& node, const Model& received);
  // A weighted sum, with the age that a mix gets.
  Model Sum(int worker, absl::Span<const Program::Term> terms);

  // Whether models must be aligned before they can be summed.
  bool aligns() const { return aligns_; }
  // `model` with its parts in the order of `reference`, computed on `worker`.
  Model Align(const Model& model, const Model& reference, int worker);

 private:
  Model Merge(const Node& node, const Model& own, const Model& received, MixRule rule);

  Program& program_;
  const pb::Gossip::OnReceive mode_;
  const MergeShare share_;
  const MixRule::Kind kind_;
  const bool aligns_;
  // Whether a merge leaves the node's age as it was.
  const bool keeps_age_;
};

}  // namespace fedflock
