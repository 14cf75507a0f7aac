#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "common/data/blob_store.h"
#include "common/status.h"
#include "proto/gossip.pb.h"

namespace fedflock {

// The most pairs of a sender and a receiver that a stored graph may have.
inline constexpr int64_t kMaxEdges = 500'000'000;

// Who can send to whom. A node is never its own neighbour.
class Topology {
 public:
  struct Edge {
    int32_t from = 0;
    int32_t to = 0;
  };

  // It stores nothing.
  static Topology Complete(int64_t nodes);
  // Repeated edges count once. `weights` is empty, or has a positive weight for each edge; then an
  // edge from a node to itself gives the weight of its own model, which is otherwise 1.
  static Topology FromEdges(int64_t nodes, absl::Span<const Edge> edges, bool directed,
                            absl::Span<const float> weights = {});

  // Stores a graph that is not complete, and returns the hash.
  absl::StatusOr<std::string> Put(const BlobStore& blobs) const;
  // Checks all that the methods below rely on, and that the graph has `nodes` nodes.
  static absl::StatusOr<Topology> Load(const std::string& hash, int64_t nodes,
                                       const BlobStore& blobs);

  int32_t nodes() const { return nodes_; }
  // An undirected edge counts twice.
  int64_t edges() const { return complete() ? int64_t{nodes_} * (nodes_ - 1) : offsets_.back(); }
  bool complete() const { return offsets_.empty(); }
  bool weighted() const { return !weights_.empty(); }

  // How many nodes it sends to, and receives from.
  int32_t Degree(int32_t node) const {
    return complete() ? nodes_ - 1 : static_cast<int32_t>(offsets_[node + 1] - offsets_[node]);
  }
  int32_t InDegree(int32_t node) const {
    return in_degrees_.empty() ? Degree(node) : in_degrees_[node];
  }
  // Neighbours ascend with `index`.
  int32_t Neighbour(int32_t node, int64_t index) const {
    if (complete()) return static_cast<int32_t>(index + (index >= node ? 1 : 0));
    return neighbours_[offsets_[node] + index];
  }
  bool HasEdge(int32_t from, int32_t to) const;

  // The weight that `Neighbour(sender, index)` gives to the sender's model. Degrees are in-degrees.
  double MixingWeight(pb::Gossip::Mixing mixing, int32_t sender, int64_t index) const;

  // The connected parts, with directions ignored.
  int64_t CountParts() const;

 private:
  absl::Span<const int32_t> Neighbours(int32_t node) const {
    return absl::MakeSpan(neighbours_).subspan(offsets_[node], Degree(node));
  }
  void SortAndDropRepeats();
  void CountInDegrees();
  // Turns `weights_` from the edges' weights into their parts. `totals` has the nodes' own weights.
  void DivideWeights(std::vector<double> totals);
  bool IsValid() const;

  int32_t nodes_ = 0;
  std::vector<int64_t> offsets_;
  std::vector<int32_t> neighbours_;
  // Empty where they equal the degrees.
  std::vector<int32_t> in_degrees_;
  // For each of `neighbours_`: the edge's part of all the weight at its receiver.
  std::vector<float> weights_;
};

}  // namespace fedflock
