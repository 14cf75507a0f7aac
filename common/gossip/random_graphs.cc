#include "common/gossip/random_graphs.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace fedflock {
namespace {

using Edge = Topology::Edge;

// How often to draw a place for one edge. Where a quarter of the draws fit, all miss once in 1e25.
constexpr int kMaxTries = 200;

// Undirected edges with no loops or repeats.
class SimpleGraph {
 public:
  explicit SimpleGraph(int64_t capacity) {
    edges_.reserve(capacity);
    keys_.reserve(capacity);
  }

  bool CanAdd(Edge edge) const { return edge.from != edge.to && !keys_.contains(Key(edge)); }
  void Add(Edge edge) {
    keys_.insert(Key(edge));
    edges_.push_back(edge);
  }
  void Replace(int64_t index, Edge edge) {
    keys_.erase(Key(edges_[index]));
    keys_.insert(Key(edge));
    edges_[index] = edge;
  }

  int64_t size() const { return std::ssize(edges_); }
  Edge operator[](int64_t index) const { return edges_[index]; }
  Edges TakeEdges() && { return std::move(edges_); }

 private:
  static int64_t Key(Edge edge) {
    return int64_t{std::min(edge.from, edge.to)} << 32 | std::max(edge.from, edge.to);
  }

  Edges edges_;
  absl::flat_hash_set<int64_t> keys_;
};

// Joins the ends of `misfit` to those of a random edge, in place of that edge.
bool SwitchIn(Edge misfit, SimpleGraph& graph, RandomStream& random) {
  for (int tries = 0; tries < kMaxTries && graph.size() > 0; ++tries) {
    const int64_t index = random.Below(graph.size());
    Edge other = graph[index];
    if (random.Below(2) == 1) std::swap(other.from, other.to);
    const Edge first{misfit.from, other.from};
    const Edge second{misfit.to, other.to};
    if (!graph.CanAdd(first) || !graph.CanAdd(second)) continue;
    graph.Replace(index, first);
    graph.Add(second);
    return true;
  }
  return false;
}

// Pairs the ends of edges at random, and repairs loops and repeats. On a few nodes that can fail.
std::optional<SimpleGraph> PairEnds(int32_t nodes, int64_t degree, RandomStream& random) {
  std::vector<int32_t> ends;
  ends.reserve(nodes * degree);
  for (int32_t node = 0; node < nodes; ++node) ends.insert(ends.end(), degree, node);
  random.Shuffle(absl::MakeSpan(ends));
  SimpleGraph graph(std::ssize(ends) / 2);
  Edges misfits;
  for (size_t end = 0; end < ends.size(); end += 2) {
    if (const Edge edge{ends[end], ends[end + 1]}; graph.CanAdd(edge)) {
      graph.Add(edge);
    } else {
      misfits.push_back(edge);
    }
  }
  for (const Edge misfit : misfits) {
    if (!SwitchIn(misfit, graph, random)) return std::nullopt;
  }
  return graph;
}

Edges Complement(int32_t nodes, const SimpleGraph& graph) {
  Edges edges;
  for (int32_t from = 0; from < nodes; ++from) {
    for (int32_t to = 0; to < from; ++to) {
      if (graph.CanAdd({from, to})) edges.push_back({from, to});
    }
  }
  return edges;
}

}  // namespace

Edges RegularEdges(int32_t nodes, int64_t degree, RandomStream& random) {
  // Switches need room, so a dense graph is drawn by the edges that it lacks.
  const int64_t drawn_degree = std::min(degree, nodes - 1 - degree);
  std::optional<SimpleGraph> graph;
  while (!graph) graph = PairEnds(nodes, drawn_degree, random);
  return drawn_degree == degree ? std::move(*graph).TakeEdges() : Complement(nodes, *graph);
}

Edges ErdosRenyiEdges(int32_t nodes, double chance, RandomStream& random) {
  // More than there are pairs.
  constexpr double kLongestSkip = 0x1p62;
  Edges edges;
  if (chance == 0) return edges;
  // Walks over the pairs with to < from. The gaps between edges are geometric.
  for (int64_t from = 1, to = 0;; ++to) {
    to += static_cast<int64_t>(
        std::min(std::log(random.Uniform()) / std::log1p(-chance), kLongestSkip));
    while (to >= from && from < nodes) to -= from++;
    if (from >= nodes) return edges;
    edges.push_back({static_cast<int32_t>(from), static_cast<int32_t>(to)});
  }
}

Edges BarabasiAlbertEdges(int32_t nodes, int64_t m, RandomStream& random) {
  Edges edges;
  edges.reserve(m * (nodes - m));
  int32_t node = 1;
  for (; node <= m; ++node) edges.push_back({node, 0});
  std::vector<int32_t> last_chosen_by(nodes);
  for (; node < nodes; ++node) {
    const int64_t earlier = std::ssize(edges);
    while (std::ssize(edges) < earlier + m) {
      // A random end of an edge is a node drawn by its degree.
      const int64_t end = random.Below(2 * earlier);
      const int32_t chosen = end % 2 == 0 ? edges[end / 2].from : edges[end / 2].to;
      if (std::exchange(last_chosen_by[chosen], node) != node) edges.push_back({node, chosen});
    }
  }
  return edges;
}

Edges SmallWorldEdges(int32_t nodes, int64_t degree, double chance, RandomStream& random) {
  SimpleGraph graph(nodes * degree / 2);
  for (int32_t hop = 1; hop <= degree / 2; ++hop) {
    for (int32_t node = 0; node < nodes; ++node) graph.Add({node, (node + hop) % nodes});
  }
  for (int64_t index = 0; index < graph.size(); ++index) {
    if (random.Uniform() >= chance) continue;
    // The edge of a node that is joined to nearly all others may stay.
    for (int tries = 0; tries < kMaxTries; ++tries) {
      const Edge edge{graph[index].from, static_cast<int32_t>(random.Below(nodes))};
      if (!graph.CanAdd(edge)) continue;
      graph.Replace(index, edge);
      break;
    }
  }
  return std::move(graph).TakeEdges();
}

}  // namespace fedflock
