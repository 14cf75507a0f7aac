#include "common/gossip/placement.h"

#include <numeric>
#include <utility>

namespace fedflock {
namespace {

// Later passes gain little.
constexpr int kRefinementPasses = 4;
// A move may take a worker this fraction of its fair load away from that load.
constexpr int64_t kSlackDivisor = 32;

// Each worker's fair part of the load. All sums are integers, so that processes agree.
std::vector<int64_t> FairLoads(absl::Span<const int64_t> loads,
                               absl::Span<const int32_t> capacities) {
  const __int128_t total_load = std::accumulate(loads.begin(), loads.end(), int64_t{0});
  const int64_t total_capacity = std::accumulate(capacities.begin(), capacities.end(), int64_t{0});
  std::vector<int64_t> fair;
  int64_t capacity_so_far = 0;
  int64_t load_so_far = 0;
  for (const int32_t capacity : capacities) {
    capacity_so_far += capacity;
    const auto end =
        static_cast<int64_t>((total_load * capacity_so_far + total_capacity - 1) / total_capacity);
    fair.push_back(end - std::exchange(load_so_far, end));
  }
  return fair;
}

// Cuts `order` into a block for each worker. A node goes where the middle of its load falls.
std::vector<int32_t> CutIntoBlocks(absl::Span<const int32_t> order, absl::Span<const int64_t> loads,
                                   absl::Span<const int64_t> fair) {
  std::vector<int32_t> workers(order.size());
  int32_t worker = 0;
  int64_t room = fair[0];
  for (const int32_t node : order) {
    while (room <= loads[node] / 2 && worker + 1 < std::ssize(fair)) room += fair[++worker];
    workers[node] = worker;
    room -= loads[node];
  }
  return workers;
}

std::vector<int32_t> BreadthFirstOrder(const Topology& topology) {
  std::vector<int32_t> order;
  order.reserve(topology.nodes());
  std::vector<bool> seen(topology.nodes());
  const auto reach = [&](int32_t node) {
    if (!seen[node]) order.push_back(node);
    seen[node] = true;
  };
  size_t next = 0;
  for (int32_t start = 0; start < topology.nodes(); ++start) {
    for (reach(start); next < order.size(); ++next) {
      const int32_t node = order[next];
      for (int32_t index = 0; index < topology.Degree(node); ++index) {
        reach(topology.Neighbour(node, index));
      }
    }
  }
  return order;
}

int64_t CountCrossings(const Topology& topology, absl::Span<const int32_t> workers) {
  int64_t crossings = 0;
  for (int32_t node = 0; node < topology.nodes(); ++node) {
    for (int32_t index = 0; index < topology.Degree(node); ++index) {
      if (workers[node] != workers[topology.Neighbour(node, index)]) ++crossings;
    }
  }
  return crossings;
}

// Moves each node to the worker that has the most of its neighbours, where the balance allows.
std::vector<int32_t> Refined(const Topology& topology, absl::Span<const int64_t> loads,
                             absl::Span<const int64_t> fair, std::vector<int32_t> workers) {
  std::vector<int64_t> room(fair.begin(), fair.end());
  for (int32_t node = 0; node < topology.nodes(); ++node) room[workers[node]] -= loads[node];
  std::vector<int32_t> links(fair.size());
  std::vector<int32_t> linked;
  for (int pass = 0; pass < kRefinementPasses; ++pass) {
    for (int32_t node = 0; node < topology.nodes(); ++node) {
      const int32_t home = workers[node];
      if (room[home] + loads[node] > fair[home] / kSlackDivisor) continue;
      for (int32_t index = 0; index < topology.Degree(node); ++index) {
        const int32_t worker = workers[topology.Neighbour(node, index)];
        if (links[worker]++ == 0) linked.push_back(worker);
      }
      for (const int32_t worker : linked) {
        const bool fits = loads[node] - room[worker] <= fair[worker] / kSlackDivisor;
        if (fits && links[worker] > links[workers[node]]) workers[node] = worker;
      }
      room[home] += loads[node];
      room[workers[node]] -= loads[node];
      for (const int32_t worker : linked) links[worker] = 0;
      linked.clear();
    }
  }
  return workers;
}

}  // namespace

std::vector<int32_t> PlaceNodes(const Topology& topology, absl::Span<const int64_t> loads,
                                absl::Span<const int32_t> capacities) {
  const std::vector<int64_t> fair = FairLoads(loads, capacities);
  std::vector<int32_t> by_number(topology.nodes());
  std::iota(by_number.begin(), by_number.end(), 0);
  std::vector<int32_t> best = CutIntoBlocks(by_number, loads, fair);
  if (topology.complete() || capacities.size() == 1) return best;

  const auto keep_if_better = [&](std::vector<int32_t> workers) {
    if (CountCrossings(topology, workers) < CountCrossings(topology, best)) {
      best = std::move(workers);
    }
  };
  keep_if_better(CutIntoBlocks(BreadthFirstOrder(topology), loads, fair));
  // Refinement sees only the edges that leave a node, so on a directed graph it may do harm.
  keep_if_better(Refined(topology, loads, fair, best));
  return best;
}

}  // namespace fedflock
