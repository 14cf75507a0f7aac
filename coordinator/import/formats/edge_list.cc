#include "coordinator/import/formats/edge_list.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "coordinator/import/formats/examples.h"
#include "coordinator/import/formats/listed_graph.h"
#include "coordinator/import/formats/records.h"

namespace fedflock {
namespace {

const RecordField kFields[] = {
    {{"source", "src", "from", "fromnodeid", "sourceid", "sender", "node1", "id1"}},
    {{"target", "dst", "to", "tonodeid", "targetid", "receiver", "node2", "id2", "destination"}},
    {{"weight", "weights", "value", "w"}, /*optional=*/true}};

// These could be nodes too, so they are a header only above numbers.
const RecordField kLetterFields[] = {{{"u", "i", "a"}}, {{"v", "j", "b"}}, kFields[2]};

// Rows with more cells are those of a matrix.
constexpr int64_t kMaxEdgeCells = 3;

// Replaces the dictionary that networkx writes after an edge by the weight in it, or by 1.
std::string WithPlainWeights(std::string_view rows) {
  constexpr std::string_view kKey = "'weight': ";
  std::string plain;
  for (const std::string_view line : absl::StrSplit(rows, '\n')) {
    const size_t start = line.find('{');
    const std::string_view rest = start == line.npos ? "" : line.substr(start);
    if (!rest.starts_with("{'") && !rest.starts_with("{}")) {
      absl::StrAppend(&plain, line, "\n");
      continue;
    }
    const size_t key = rest.find(kKey);
    std::string_view weight = key == rest.npos ? "1" : rest.substr(key + kKey.size());
    weight = weight.substr(0, weight.find_first_of(",})"));
    // NumPy's numbers are written as `np.float64(2.0)`.
    weight.remove_prefix(weight.find('(') + 1);
    absl::StrAppend(&plain, line.substr(0, start), weight, "\n");
  }
  return plain;
}

// Reads the rows of one file, in whichever of the formats they are.
class GraphReader {
 public:
  GraphReader(RecordText text, RecordLayout layout, int64_t nodes)
      : text_(std::move(text)),
        layout_(std::move(layout)),
        numbers_(layout_.delimiter),
        graph_(nodes) {}

  absl::StatusOr<Topology> ReadTable(bool directed) && {
    RETURN_IF_ERROR(ForEachRecord(text_, layout_, [&](RecordCells cells, int64_t line) {
      if (rows_++ == 0 && cells.size() == 1 && WholeNumber(cells[0])) {
        return graph_.Declare(*WholeNumber(cells[0]));
      }
      if (width_ == 0) width_ = std::ssize(cells);
      return width_ > kMaxEdgeCells ? AddMatrixRow(cells, line) : AddEdge(cells, line);
    }));
    if (rows_ == 0) return BadInput("expected edges, found none");
    return width_ > kMaxEdgeCells ? FinishMatrix(directed) : Finish(directed);
  }

  // `banner` is the first line, in lower case.
  absl::StatusOr<Topology> ReadMatrixMarket(std::string_view banner, bool directed) && {
    const bool symmetric = absl::StrContains(banner, " symmetric");
    if (!absl::StrContains(banner, " coordinate") ||
        !(symmetric || absl::StrContains(banner, " general"))) {
      return BadInput("line 1: expected a `coordinate` matrix, `general` or `symmetric`, found ",
                      Quoted(banner));
    }
    int64_t entries = 0;
    RETURN_IF_ERROR(ForEachRecord(text_, layout_, [&](RecordCells cells, int64_t line) {
      if (rows_++ > 0) return AddEdge(cells, line);
      if (cells.size() != 3 || !WholeNumber(cells[0]) || !WholeNumber(cells[2]) ||
          cells[0] != cells[1]) {
        return BadInput("expected the rows, columns and entries of a square matrix, found ",
                        Quoted(absl::StrJoin(cells, " ")));
      }
      entries = *WholeNumber(cells[2]);
      return graph_.Declare(*WholeNumber(cells[0]), /*first_id=*/1);
    }));
    if (graph_.size() != entries) {
      return BadInput("expected the ", entries, " entries that it declares, found ", graph_.size());
    }
    return Finish(directed && !symmetric);
  }

 private:
  absl::Status AddEdge(RecordCells cells, int64_t line) {
    if (cells.size() < 2 || cells.size() > kMaxEdgeCells) {
      return BadInput("expected two nodes and optionally a weight, found ",
                      Quoted(absl::StrJoin(cells, " ")), TitleHint(cells));
    }
    if (graph_.size() == 0) width_ = std::ssize(cells);
    RETURN_IF_ERROR(CheckWidth(cells));
    if (cells.size() == 2) return graph_.Add(cells[0], cells[1], 1, line);
    const absl::StatusOr<double> weight = ReadAmount("a weight", cells[2], line, numbers_);
    if (!weight.ok()) return BadInput(weight.status().message(), TitleHint(cells));
    return graph_.Add(cells[0], cells[1], static_cast<float>(*weight), line);
  }

  absl::Status AddMatrixRow(RecordCells cells, int64_t line) {
    RETURN_IF_ERROR(CheckWidth(cells));
    for (int64_t column = 0; column < width_; ++column) {
      const absl::StatusOr<double> weight = ReadAmount("a weight", cells[column], line, numbers_);
      if (!weight.ok()) {
        return BadInput(weight.status().message(), ". Rows of ", width_,
                        " cells are read as a matrix, unless a header has `source` and `target`");
      }
      if (static_cast<float>(*weight) == 0) continue;
      if (column != matrix_rows_) ++matrix_edges_;
      RETURN_IF_ERROR(graph_.Add(absl::StrCat(matrix_rows_), absl::StrCat(column),
                                 static_cast<float>(*weight), line));
    }
    ++matrix_rows_;
    return absl::OkStatus();
  }

  absl::Status CheckWidth(RecordCells cells) const {
    if (std::ssize(cells) == width_) return absl::OkStatus();
    return BadInput("expected ", width_, " columns as on the lines above, found ", cells.size(),
                    TitleHint(cells));
  }

  // Near the top of a file with no known header, a row that does not fit may be due to a title.
  std::string_view TitleHint(RecordCells cells) const {
    const bool may_be_title = rows_ == 1 ? !CellValue(cells.back()) : rows_ == 2;
    return may_be_title && layout_.columns.empty()
               ? ". A header must have `source` and `target`, and a title needs a header below it"
               : "";
  }

  absl::StatusOr<Topology> Finish(bool directed) {
    RETURN_IF_ERROR(numbers_.Finish());
    return std::move(graph_).Finish(directed);
  }

  absl::StatusOr<Topology> FinishMatrix(bool directed) {
    if (matrix_rows_ != width_) {
      return BadInput("expected an edge list of 2 or 3 columns, or a square matrix with no header ",
                      "or index, found ", matrix_rows_, " rows of ", width_, " columns");
    }
    RETURN_IF_ERROR(graph_.Declare(width_, /*first_id=*/0));
    ASSIGN_OR_RETURN(Topology graph, Finish(directed));
    if (graph.edges() != matrix_edges_) {
      return BadInput("expected a symmetric matrix, found ", graph.edges() - matrix_edges_,
                      " edges with no reverse. If directions matter, set `directed: true`");
    }
    return graph;
  }

  RecordText text_;
  RecordLayout layout_;
  NumberReader numbers_;
  ListedGraph graph_;
  int64_t rows_ = 0;
  int64_t width_ = 0;
  int64_t matrix_rows_ = 0;
  int64_t matrix_edges_ = 0;
};

absl::StatusOr<Topology> ParseGraph(RecordText text, bool directed, int64_t nodes) {
  if (absl::StrContains(text.rows, '{')) text.rows = WithPlainWeights(text.rows);
  ASSIGN_OR_RETURN(RecordLayout layout, FindRecordLayout(text, kFields));
  if (layout.columns.empty() && layout.numeric) {
    ASSIGN_OR_RETURN(layout, FindRecordLayout(text, kLetterFields));
  }
  const std::string banner = text.comments.empty() ? "" : absl::AsciiStrToLower(text.comments[0]);
  if (absl::StripPrefix(banner, "%").starts_with("matrixmarket")) {
    return GraphReader(std::move(text), {layout.delimiter}, nodes)
        .ReadMatrixMarket(banner, directed);
  }
  return GraphReader(std::move(text), std::move(layout), nodes).ReadTable(directed);
}

}  // namespace

absl::StatusOr<Topology> ReadEdgeList(const fs::path& path, bool directed, int64_t nodes) {
  ASSIGN_OR_RETURN(RecordText text, ReadRecordText(path));
  return Prefixed(path.string(), ParseGraph(std::move(text), directed, nodes));
}

}  // namespace fedflock
