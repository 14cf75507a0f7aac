#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/gossip/topology.h"
#include "common/status.h"

namespace fedflock {

// Collects the edges of a file by the ids that it gives to the nodes.
class ListedGraph {
 public:
  // `nodes` is how many the data has.
  explicit ListedGraph(int64_t nodes) : nodes_(nodes) {}

  // Notes the file's own count, which allows nodes with no edge. `first_id` is the id of node 0, if
  // the format fixes it.
  absl::Status Declare(int64_t nodes, std::optional<int64_t> first_id = std::nullopt);
  // A weight of 0 names the two nodes, but makes no edge.
  absl::Status Add(std::string_view from, std::string_view to, float weight, int64_t line);
  int64_t size() const { return std::ssize(edges_); }

  // The graph has weights only if some differ from 1.
  absl::StatusOr<Topology> Finish(bool directed) &&;

 private:
  struct Edge {
    int32_t from = 0;
    int32_t to = 0;
    float weight = 1;
    int64_t line = 0;
  };

  int32_t IndexOf(std::string_view id, int64_t line);
  // The node of each of `ids_`.
  absl::StatusOr<std::vector<int32_t>> NumberNodes() const;
  absl::StatusOr<std::vector<int32_t>> NumberByValue() const;
  absl::Status WrongCount(int64_t found) const;

  int64_t nodes_;
  bool declared_ = false;
  std::optional<int64_t> first_id_;
  // In the order in which they appear, each with its first line.
  std::vector<std::string> ids_;
  std::vector<int64_t> id_lines_;
  absl::flat_hash_map<std::string, int32_t> id_indices_;
  // Their ends are indices of `ids_`.
  std::vector<Edge> edges_;
};

}  // namespace fedflock
