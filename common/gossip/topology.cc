#include "common/gossip/topology.h"

#include <algorithm>
#include <numeric>

#include "common/data/stored_vectors.h"

namespace fedflock {

Topology Topology::Complete(int64_t nodes) {
  Topology graph;
  graph.nodes_ = static_cast<int32_t>(nodes);
  return graph;
}

Topology Topology::FromEdges(int64_t nodes, absl::Span<const Edge> edges, bool directed,
                             absl::Span<const float> weights) {
  const auto for_each_direction = [&](auto visit) {
    for (size_t index = 0; index < edges.size(); ++index) {
      const auto [from, to] = edges[index];
      if (from == to) continue;
      visit(from, to, index);
      if (!directed) visit(to, from, index);
    }
  };
  Topology graph;
  graph.nodes_ = static_cast<int32_t>(nodes);
  // Each offset starts at the end of its node's list, and reaches the start as the list is filled.
  graph.offsets_.resize(nodes + 1);
  for_each_direction([&](int32_t from, int32_t, size_t) { ++graph.offsets_[from]; });
  std::partial_sum(graph.offsets_.begin(), graph.offsets_.end(), graph.offsets_.begin());
  graph.neighbours_.resize(graph.edges());
  for_each_direction(
      [&](int32_t from, int32_t to, size_t) { graph.neighbours_[--graph.offsets_[from]] = to; });
  graph.SortAndDropRepeats();
  if (directed) graph.CountInDegrees();
  if (weights.empty()) return graph;

  graph.weights_.resize(graph.edges());
  for_each_direction([&](int32_t from, int32_t to, size_t index) {
    const auto* place = std::ranges::lower_bound(graph.Neighbours(from), to);
    graph.weights_[place - graph.neighbours_.data()] = weights[index];
  });
  std::vector<double> own_weights(nodes, 1);
  for (size_t index = 0; index < edges.size(); ++index) {
    if (edges[index].from == edges[index].to) own_weights[edges[index].to] = weights[index];
  }
  graph.DivideWeights(std::move(own_weights));
  return graph;
}

void Topology::SortAndDropRepeats() {
  int64_t kept = 0;
  for (int32_t node = 0; node < nodes_; ++node) {
    const auto list = absl::MakeSpan(neighbours_).subspan(offsets_[node], Degree(node));
    std::ranges::sort(list);
    offsets_[node] = kept;
    for (const int32_t neighbour : list) {
      if (kept == offsets_[node] || neighbours_[kept - 1] != neighbour) {
        neighbours_[kept++] = neighbour;
      }
    }
  }
  offsets_.back() = kept;
  neighbours_.resize(kept);
  neighbours_.shrink_to_fit();
}

void Topology::CountInDegrees() {
  std::vector<int32_t> counts(nodes_);
  for (const int32_t receiver : neighbours_) ++counts[receiver];
  for (int32_t node = 0; node < nodes_; ++node) {
    if (counts[node] == Degree(node)) continue;
    in_degrees_ = std::move(counts);
    return;
  }
}

void Topology::DivideWeights(std::vector<double> totals) {
  for (int64_t edge = 0; edge < edges(); ++edge) totals[neighbours_[edge]] += weights_[edge];
  for (int64_t edge = 0; edge < edges(); ++edge) {
    weights_[edge] = static_cast<float>(weights_[edge] / totals[neighbours_[edge]]);
  }
}

absl::StatusOr<std::string> Topology::Put(const BlobStore& blobs) const {
  TensorFile file;
  file.tensors = {{"offsets", VectorView(offsets_)},
                  {"neighbours", VectorView(neighbours_)},
                  {"weights", VectorView(weights_)}};
  return PutTensors(file, blobs);
}

absl::StatusOr<Topology> Topology::Load(const std::string& hash, int64_t nodes,
                                        const BlobStore& blobs) {
  ASSIGN_OR_RETURN(const MappedFile blob, blobs.Map(hash));
  const absl::StatusOr<TensorFile> file = ParseSafetensors(blob.bytes());
  Topology graph;
  graph.nodes_ = static_cast<int32_t>(nodes);
  if (!file.ok() || !FindVector(*file, "offsets", graph.offsets_) ||
      !FindVector(*file, "neighbours", graph.neighbours_) ||
      !FindVector(*file, "weights", graph.weights_) || !graph.IsValid()) {
    return absl::DataLossError(absl::StrCat("blob ", hash, " is no graph of ", nodes, " nodes"));
  }
  graph.CountInDegrees();
  return graph;
}

bool Topology::IsValid() const {
  if (!AreOffsets(offsets_, nodes_, std::ssize(neighbours_))) return false;
  for (int32_t node = 0; node < nodes_; ++node) {
    int32_t previous = -1;
    for (const int32_t neighbour : Neighbours(node)) {
      if (neighbour <= previous || neighbour >= nodes_ || neighbour == node) return false;
      previous = neighbour;
    }
  }
  return (!weighted() || weights_.size() == neighbours_.size()) &&
         std::ranges::all_of(weights_, [](float part) { return part >= 0 && part <= 1; });
}

bool Topology::HasEdge(int32_t from, int32_t to) const {
  return complete() ? from != to : std::ranges::binary_search(Neighbours(from), to);
}

double Topology::MixingWeight(pb::Gossip::Mixing mixing, int32_t sender, int64_t index) const {
  if (mixing == pb::Gossip::weighted && weighted()) return weights_[offsets_[sender] + index];
  const int32_t degree = InDegree(Neighbour(sender, index));
  return 1 /
         (1.0 + (mixing == pb::Gossip::metropolis ? std::max(degree, InDegree(sender)) : degree));
}

int64_t Topology::CountParts() const {
  if (complete()) return 1;
  std::vector<int32_t> parents(nodes_);
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](int32_t node) {
    while (parents[node] != node) node = parents[node] = parents[parents[node]];
    return node;
  };
  int64_t parts = nodes_;
  for (int32_t node = 0; node < nodes_; ++node) {
    for (const int32_t neighbour : Neighbours(node)) {
      const auto [low, high] = std::minmax({root(node), root(neighbour)});
      parents[high] = low;
      if (low != high) --parts;
    }
  }
  return parts;
}

}  // namespace fedflock
