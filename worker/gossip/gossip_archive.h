#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/gossip/program.h"
#include "worker/state_archive.h"

namespace fedflock {

// Walks the parts of a gossip run's state that refer to models. Each model is stored once, however
// many hold it. The caller then walks the values of `models()`.
class GossipArchive {
 public:
  GossipArchive(StateArchive& state, const Job& job, Program& program, absl::Span<const Node> nodes)
      : state_(state), job_(job), program_(program), nodes_(nodes) {}

  StateArchive& state() { return state_; }
  // In the order in which they were first met.
  const std::vector<Model>& models() const { return models_; }

  void NodeId(int32_t& id) { state_.Index(id, std::ssize(nodes_)); }
  // A model that is read for the first time is declared on the worker of `holder`.
  void Held(Model& model, int32_t holder);
  void Messages(std::vector<Message>& messages);

 private:
  StateArchive& state_;
  const Job& job_;
  Program& program_;
  const absl::Span<const Node> nodes_;
  std::vector<Model> models_;
  // For writing: each model's place in `models_`, from 1.
  absl::flat_hash_map<const Version*, int64_t> numbers_;
};

}  // namespace fedflock
