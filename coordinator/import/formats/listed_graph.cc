#include "coordinator/import/formats/listed_graph.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "coordinator/import/formats/examples.h"
#include "coordinator/import/formats/records.h"
#include "coordinator/import/formats/text_ids.h"

namespace fedflock {
namespace {

std::string CountsDiffer(int64_t expected, int64_t found) {
  return absl::StrCat("expected a graph with the data's ", expected, " nodes, found ", found);
}

}  // namespace

absl::Status ListedGraph::Declare(int64_t nodes, std::optional<int64_t> first_id) {
  declared_ = true;
  first_id_ = first_id;
  return nodes == nodes_ ? absl::OkStatus() : BadInput(CountsDiffer(nodes_, nodes));
}

absl::Status ListedGraph::Add(std::string_view from, std::string_view to, float weight,
                              int64_t line) {
  if (from.empty() || to.empty()) return BadInput("expected a node, found an empty cell");
  if (size() == kMaxEdges) return BadInput("expected at most ", kMaxEdges, " edges, found more");
  edges_.push_back({IndexOf(from, line), IndexOf(to, line), weight, line});
  return absl::OkStatus();
}

int32_t ListedGraph::IndexOf(std::string_view id, int64_t line) {
  const auto [entry, is_new] = id_indices_.try_emplace(id, static_cast<int32_t>(ids_.size()));
  if (is_new) {
    ids_.emplace_back(id);
    id_lines_.push_back(line);
  }
  return entry->second;
}

absl::Status ListedGraph::WrongCount(int64_t found) const {
  const auto is_name = [](const std::string& id) { return !CellValue(id); };
  const int64_t names = absl::c_count_if(ids_, is_name);
  std::string hint;
  // A few names among numbers are likely to be a title or a header.
  if (names > 0 && names < std::ssize(ids_)) {
    const int64_t first = absl::c_find_if(ids_, is_name) - ids_.begin();
    hint = absl::StrCat(", one of which is ", Quoted(ids_[first]), " on line ", id_lines_[first],
                        ". A header must have `source` and `target`");
  } else if (names == 0 && found < nodes_) {
    hint = absl::StrCat(". If the others have no edges, start the file with the line `", nodes_,
                        "` in place of any header");
  } else if (found < nodes_) {
    hint = ". Give a node that has no edges an edge to itself";
  }
  return BadInput(CountsDiffer(nodes_, found), hint);
}

absl::StatusOr<std::vector<int32_t>> ListedGraph::NumberNodes() const {
  if (first_id_) return NumberByValue();
  ASSIGN_OR_RETURN(std::vector<int32_t> ranks, NumberTextClients(ids_));
  const int64_t found = ranks.empty() ? 0 : std::ranges::max(ranks) + 1;
  if (found == nodes_) return ranks;
  if (declared_ && found < nodes_) return NumberByValue();
  return WrongCount(found);
}

absl::StatusOr<std::vector<int32_t>> ListedGraph::NumberByValue() const {
  const auto has = [&](int64_t value) {
    return absl::c_any_of(ids_, [&](const std::string& id) { return WholeNumber(id) == value; });
  };
  const int64_t first = first_id_.value_or(has(nodes_) && !has(0) ? 1 : 0);
  std::vector<int32_t> numbers;
  for (size_t index = 0; index < ids_.size(); ++index) {
    const int64_t number = WholeNumber(ids_[index]).value_or(-1) - first;
    if (number < 0 || number >= nodes_) {
      return BadInput("line ", id_lines_[index], ": expected a node from ", first, " to ",
                      first + nodes_ - 1, ", found ", Quoted(ids_[index]));
    }
    numbers.push_back(static_cast<int32_t>(number));
  }
  if (!first_id_ && !ids_.empty() && !has(0) && !has(nodes_)) {
    return BadInput("the ids are ambiguous: with neither 0 nor ", nodes_,
                    " among them, they may count from 0 or from 1. Give the first node an edge to "
                    "itself");
  }
  return numbers;
}

absl::StatusOr<Topology> ListedGraph::Finish(bool directed) && {
  ASSIGN_OR_RETURN(const std::vector<int32_t> numbers, NumberNodes());
  const auto ends = [&](const Edge& edge) {
    const int32_t from = numbers[edge.from];
    const int32_t to = numbers[edge.to];
    return directed || from < to ? std::pair(from, to) : std::pair(to, from);
  };
  std::ranges::stable_sort(edges_, {}, ends);
  std::vector<Topology::Edge> edges;
  std::vector<float> weights;
  for (int64_t index = 0; index < size(); ++index) {
    const Edge& edge = edges_[index];
    if (index > 0 && ends(edges_[index - 1]) == ends(edge)) {
      const Edge& earlier = edges_[index - 1];
      if (earlier.weight == edge.weight) continue;
      return BadInput("line ", edge.line, ": expected the edge from ", Quoted(ids_[edge.from]),
                      " to ", Quoted(ids_[edge.to]), " to have the weight ", earlier.weight,
                      " as on line ", earlier.line, ", found ", edge.weight,
                      numbers[earlier.from] == numbers[edge.from]
                          ? ""
                          : ". If directions matter, set `directed: true`");
    }
    if (edge.weight == 0) continue;
    edges.push_back({numbers[edge.from], numbers[edge.to]});
    weights.push_back(edge.weight);
  }
  if (absl::c_all_of(weights, [](float weight) { return weight == 1; })) weights.clear();
  if (const int64_t count = std::ssize(edges) * (directed ? 1 : 2); count > kMaxEdges) {
    return BadInput("expected at most ", kMaxEdges, " edges, counting each direction, found ",
                    count);
  }
  return Topology::FromEdges(nodes_, edges, directed, weights);
}

}  // namespace fedflock
