#include "common/gossip/generators.h"

#include <bit>
#include <cmath>

#include "absl/log/absl_check.h"
#include "common/gossip/random_graphs.h"

namespace fedflock {
namespace {

// How many powers of two are below `nodes`.
int32_t ExponentialHops(int64_t nodes) {
  return static_cast<int32_t>(std::bit_width(static_cast<uint64_t>(nodes - 1)));
}

absl::Status CheckBelowNodes(std::string_view option, int64_t value, int64_t nodes) {
  if (value < nodes) return absl::OkStatus();
  return BadInput(option, ": expected less than the number of nodes, ", nodes, ", found ", value);
}

absl::Status CheckEdges(std::string_view option, int64_t edges) {
  if (edges <= kMaxEdges) return absl::OkStatus();
  return BadInput(option, ": expected a graph of at most ", kMaxEdges,
                  " edges, counting each direction, found ", edges,
                  ". The `complete` graph has no such limit");
}

absl::Status CompleteTorus(int64_t nodes, pb::Topology::Torus& torus) {
  if (!torus.has_rows()) {
    auto rows = static_cast<int64_t>(std::sqrt(nodes));
    while (nodes % rows != 0) --rows;
    torus.set_rows(rows);
  }
  if (nodes % torus.rows() != 0) {
    return BadInput("torus.rows: expected a divisor of the number of nodes, ", nodes, ", found ",
                    torus.rows());
  }
  return CheckEdges("torus", 4 * nodes);
}

absl::Status CheckDegree(std::string_view option, int64_t degree, bool must_be_even,
                         int64_t nodes) {
  RETURN_IF_ERROR(CheckBelowNodes(option, degree, nodes));
  if (must_be_even && degree % 2 != 0) {
    return BadInput(option, ": expected an even number for such a graph of ", nodes,
                    " nodes, found ", degree);
  }
  return CheckEdges(option, nodes * degree);
}

// An edge from each node to the one `hop` further around the circle.
void AddHop(int32_t nodes, int32_t hop, Edges& edges) {
  for (int32_t node = 0; node < nodes; ++node) edges.push_back({node, (node + hop) % nodes});
}

Edges TorusEdges(int32_t nodes, int32_t columns) {
  Edges edges;
  AddHop(nodes, columns, edges);
  for (int32_t node = 0; node < nodes; ++node) {
    edges.push_back({node, node - node % columns + (node + 1) % columns});
  }
  return edges;
}

Edges ExponentialEdges(int32_t nodes, bool one_peer, int64_t round) {
  Edges edges;
  const int32_t hops = ExponentialHops(nodes);
  for (int32_t power = 0; power < hops; ++power) {
    if (!one_peer || power == (round - 1) % hops) AddHop(nodes, 1 << power, edges);
  }
  return edges;
}

Edges DrawEdges(const pb::Topology& topology, int32_t nodes, int64_t seed, int64_t round) {
  RandomStream random(seed, Purpose::kTopology, {ChangesByRound(topology) ? round : 0});
  Edges edges;
  switch (topology.kind_case()) {
    case pb::Topology::kRing:
      AddHop(nodes, 1, edges);
      return edges;
    case pb::Topology::kStar:
      for (int32_t node = 1; node < nodes; ++node) edges.push_back({0, node});
      return edges;
    case pb::Topology::kTorus:
      return TorusEdges(nodes, static_cast<int32_t>(nodes / topology.torus().rows()));
    case pb::Topology::kRegular:
      return RegularEdges(nodes, topology.regular().degree(), random);
    case pb::Topology::kErdosRenyi:
      return ErdosRenyiEdges(nodes, topology.erdos_renyi().p(), random);
    case pb::Topology::kBarabasiAlbert:
      return BarabasiAlbertEdges(nodes, topology.barabasi_albert().m(), random);
    case pb::Topology::kSmallWorld:
      return SmallWorldEdges(nodes, topology.small_world().degree(), topology.small_world().p(),
                             random);
    default:
      ABSL_CHECK(topology.has_exponential());
      return ExponentialEdges(nodes, topology.exponential().one_peer(), round);
  }
}

}  // namespace

absl::Status CompleteTopology(int64_t nodes, pb::Topology& topology) {
  switch (topology.kind_case()) {
    case pb::Topology::KIND_NOT_SET:
      topology.mutable_complete();
      break;
    case pb::Topology::kComplete:
    case pb::Topology::kFile:
      break;
    case pb::Topology::kRing:
      return CheckEdges("ring", 2 * nodes);
    case pb::Topology::kStar:
      return CheckEdges("star", 2 * (nodes - 1));
    case pb::Topology::kTorus:
      return CompleteTorus(nodes, *topology.mutable_torus());
    case pb::Topology::kRegular:
      return CheckDegree("regular.degree", topology.regular().degree(), nodes % 2 != 0, nodes);
    case pb::Topology::kErdosRenyi:
      return CheckEdges("erdos_renyi.p",
                        std::llround(topology.erdos_renyi().p() * nodes * (nodes - 1)));
    case pb::Topology::kBarabasiAlbert: {
      const int64_t m = topology.barabasi_albert().m();
      RETURN_IF_ERROR(CheckBelowNodes("barabasi_albert.m", m, nodes));
      return CheckEdges("barabasi_albert.m", 2 * m * (nodes - m));
    }
    case pb::Topology::kSmallWorld:
      return CheckDegree("small_world.degree", topology.small_world().degree(), true, nodes);
    case pb::Topology::kExponential:
      return CheckEdges("exponential",
                        nodes * (topology.exponential().one_peer() ? 1 : ExponentialHops(nodes)));
  }
  return absl::OkStatus();
}

bool ChangesByRound(const pb::Topology& topology) {
  return topology.regular().redraw() || topology.erdos_renyi().redraw() ||
         topology.barabasi_albert().redraw() || topology.small_world().redraw() ||
         topology.exponential().one_peer();
}

Topology DrawTopology(const pb::Topology& topology, int64_t nodes, int64_t seed, int64_t round) {
  if (topology.has_complete()) return Topology::Complete(nodes);
  return Topology::FromEdges(nodes, DrawEdges(topology, static_cast<int32_t>(nodes), seed, round),
                             /*directed=*/topology.has_exponential());
}

}  // namespace fedflock
