#include <gmock/gmock.h>

#include "coordinator/import/formats/churn_trace.h"
#include "coordinator/import/formats/edge_list.h"
#include "tests/coordinator/import/sample_files.h"
#include "tests/temp_folder.h"

namespace fedflock {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class GossipFiles : public testing::Test {
 protected:
  absl::StatusOr<Topology> Graph(std::string_view text, bool directed = false, int64_t nodes = 4) {
    return ReadEdgeList(Write(text), directed, nodes);
  }
  absl::StatusOr<ChurnTrace> Trace(std::string_view text, double ticks_per_unit = 2) {
    return ReadChurnTrace(Write(text), ticks_per_unit, 3);
  }

  void ExpectRefusal(const absl::Status& status, std::string_view reason) {
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << reason;
    EXPECT_THAT(status.message(), testing::StartsWith(path_.string()));
    EXPECT_THAT(status.message(), HasSubstr(reason));
  }

 private:
  const fs::path& Write(std::string_view text) {
    EXPECT_EQ(WriteFileAtomically(path_, text), absl::OkStatus());
    return path_;
  }

  TempFolder folder_;
  fs::path path_ = folder_.path() / "file";
};

// Each edge as two digits, or the error.
std::string EdgesOf(const absl::StatusOr<Topology>& graph) {
  if (!graph.ok()) return graph.status().ToString();
  std::string edges;
  for (int32_t node = 0; node < graph->nodes(); ++node) {
    for (int32_t index = 0; index < graph->Degree(node); ++index) {
      absl::StrAppend(&edges, edges.empty() ? "" : " ", node, graph->Neighbour(node, index));
    }
  }
  return edges;
}

TEST_F(GossipFiles, ReadsAGraphHoweverItWasSaved) {
  for (const std::string& text : std::vector<std::string>{
           "0 1\n1 2\n1 3", "4\n0 1\n1 0\n1 2\n2 1\n1 3\n3 1\n", "1 2\n2 3\n2 4\n2 2\n",
           "# The \"graph\n# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\n9\t10\n10\t11\n10\t700\n",
           "% sym\n\n0  1 # the first\n  1\t2\n\n1 3\n",
           "0 1 {}\n1 2 {'colour': 'red', 'size': 3}\n1 3 {}\n",
           "\xef\xbb\xbfSource,Target\r\n0,1\r\n1,2\r\n1,3\r\n",
           "Friends in 2024\n\nfrom;to;;\nAnn Lee;Bo;;\n;;;\nBo;Cy;;\nBo;Di;;\n",
           ",target,type,source\n0,1,a,0\n1,2,a,1\n2,3,b,1\n", "u,v\n0,1\n1,2\n1,3\n",
           "sep=;\n0;1\n1;2\n1;3\n", "b a\nb c\nd b\n", "0.0e+00 1.0e+00\n1 2\n1.0 3.0\n",
           "0 1 1\n1 2 1\n1 3 1\n0 3 0\n",
           "%%MatrixMarket matrix coordinate pattern symmetric\n% a\n4 4 3\n2 1\n3 2\n4 2\n",
           "0 1 0 0\n1 0 1 1\n0 1 0 0\n0 1 0 0\n",
           "1.0,1.0,0.0,0.0\n1.0,1.0,1.0,1.0\n0.0,1.0,1.0,0.0\n0.0,1.0,0.0,1.0\n",
           Gzip("0 1\n1 2\n1 3\n")}) {
    SCOPED_TRACE(text);
    const absl::StatusOr<Topology> graph = Graph(text);
    ASSERT_EQ(EdgesOf(graph), "01 10 12 13 21 31");
    EXPECT_FALSE(graph->weighted());
  }
}

TEST_F(GossipFiles, ReadsWeights) {
  for (const char* text : {
           "0 1 2.5\n1 2 1\n1 3 0.5\n",
           "0 1 {'a': 7, 'weight': 2.5}\n1 2 {}\n1 3 {'weight': np.float64(0.5), 'b': 1}\n",
           "Weight;Source;Target\n2,5;0;1\n1;1;2\n0,5;1;3\n",
           "# weight source target\n2.5 0 1\n1 1 2\n0.5 1 3\n",
           "i j w\n0 1 5\n1 2 2\n1 3 1\n1 1 2\n",
           "%%MatrixMarket matrix coordinate real general\n4 4 3\n1 2 2.5\n2 3 1\n2 4 .5\n",
           "0 2.5 0 0\n2.5 0 1 0.5\n0 1 0 0\n0 0.5 0 0\n",
       }) {
    SCOPED_TRACE(text);
    const absl::StatusOr<Topology> graph = Graph(text);
    ASSERT_EQ(EdgesOf(graph), "01 10 12 13 21 31");
    EXPECT_EQ(graph->MixingWeight(pb::Gossip::weighted, 0, 0), 0.5);
  }
}

TEST_F(GossipFiles, ReadsDirections) {
  EXPECT_EQ(EdgesOf(Graph("0 1 2\n1 0 3\n3 2 1\n", true)), "01 10 32");
  EXPECT_EQ(EdgesOf(Graph("to,from\n1,0\n2,3\n", true)), "01 32");
  EXPECT_EQ(EdgesOf(Graph("0 1 0 0\n0 0 0 0\n0 0 0 0\n0 0 1 0\n", true)), "01 32");
  EXPECT_EQ(EdgesOf(Graph("%%MatrixMarket matrix coordinate pattern symmetric\n4 4 1\n3 2", true)),
            "12 21");
}

TEST_F(GossipFiles, AllowsIsolatedNodesWithADeclaredCount) {
  EXPECT_EQ(EdgesOf(Graph("4\n0 2\n")), "02 20");
  EXPECT_EQ(EdgesOf(Graph("4\n2 4\n")), "13 31");
  EXPECT_EQ(EdgesOf(Graph("4\n1 2\n0 0\n")), "12 21");
  EXPECT_EQ(EdgesOf(Graph("4\n")), "");
}

TEST_F(GossipFiles, RefusesAGraphThatItCouldMisread) {
  const std::pair<std::string_view, const char*> cases[] = {
      {"# nothing\n", "expected edges, found none"},
      {{"0\0 \0", 4}, "UTF-16"},
      {"0 1\n1 2\n", "data's 4 nodes, found 3. If the others have no edges, start the file with"},
      {"0 1\n2 3\n3 4\n", "data's 4 nodes, found 5"},
      {"5\n0 1\n2 3\n", "line 1: expected a graph with the data's 4 nodes, found 5"},
      {"4\n1 2\n", "may count from 0 or from 1"},
      {"4\n0 1\n1 4\n", "line 3: expected a node from 0 to 3, found `4`"},
      {"0 1\n2 3\nthe end\n", "`the` on line 3"},
      {"A graph of mine, drawn by hand\n0 1\n2 3\n", "header"},
      {"0 1 1\n2 3 -0.5\n",
       "line 2: expected a weight that is a finite number, 0 or more, found `-0.5`"},
      {"0 1 nan\n2 3 1\n", "found `nan`"},
      {"0 1 {'weight': inf}\n2 3 {}\n", "found `inf`"},
      {"0 1 1\n2 3 1\n0 1 0\n",
       "line 3: expected the edge from `0` to `1` to have the weight 1 as on line 1, found 0"},
      {"0 1 1\n2 3 1\n1 0 2\n", "directed: true"},
      {"0 1 2\n1 3\n", "line 2: expected 3 columns"},
      {"source,target\n0,1\n2,3,4\n", "line 3: expected the header's 2 columns, found 3"},
      {"source,target\n0,1\n,3\n", "line 3: expected a node, found an empty cell"},
      {"source,target,Source\n0,1,2\n", "one column named `source`"},
      {"0;1;1.500\n2;3;2.000\n", "ambiguous"},
      {"0 1 1 99\n2 3 1 99\n", "found 2 rows of 4 columns"},
      {"0 1 0 0\n0 0 0 0\n0 0 0 0\n0 0 1 0\n", "expected a symmetric matrix"},
      {"%%MatrixMarket matrix array real general\n4 4\n", "`coordinate`"},
      {"%%MatrixMarket matrix coordinate pattern general\n4 5 1\n1 2\n", "square"},
      {"%%MatrixMarket matrix coordinate pattern general\n4 4 2\n1 2\n", "2 entries"},
      {"%%MatrixMarket matrix coordinate pattern general\n4 4 1\n0 2\n", "from 1 to 4"}};
  for (const auto& [text, reason] : cases) ExpectRefusal(Graph(text).status(), reason);
}

TEST(RealGraphs, AreReadWithTheirDeclaredCounts) {
  const fs::path folder = FEDFLOCK_SOURCE_DIR "/../shared/data/topologies";
  if (!fs::exists(folder)) GTEST_SKIP() << "the real data files are absent";
  const std::tuple<const char*, int64_t, int64_t> cases[] = {
      {"6_star.edges", 6, 10}, {"regular_16.txt", 16, 48}, {"fullyConnected_16.edges", 16, 240}};
  for (const auto& [name, nodes, edges] : cases) {
    const Topology graph = ReadEdgeList(folder / name, false, nodes).value();
    EXPECT_EQ(graph.edges(), edges);
    EXPECT_EQ(graph.CountParts(), 1);
  }
}

TEST_F(GossipFiles, ReadsATraceHoweverItWasSaved) {
  for (const std::string& text : std::vector<std::string>{
           "0,0,1.5\n0,4,5\n2,1,3\n", "2 1 2\n0 4 5.4\n0 0.2 1\n2 2 3\n0 0.5 1.5\n0 4 4.5",
           "\xef\xbb\xbfPhones\r\nEND;Kind;Node;Start (s)\r\n1,5;a;0;0\r\n5;a;0;4\r\n3;b;2;1\r\n",
           "# start end node\n0 1.5 0.0e+00\n4 5 0\n1 3 2\n",
           Gzip("client_id\tstart_time\tend_time\n0\t0\t1.5\n0\t4\t5\n2\t1\t3\n")}) {
    SCOPED_TRACE(text);
    const absl::StatusOr<ChurnTrace> trace = Trace(text);
    ASSERT_EQ(trace.status(), absl::OkStatus());
    EXPECT_THAT(trace->offsets, ElementsAre(0, 2, 2, 3));
    EXPECT_THAT(trace->bounds, ElementsAre(0, 3, 8, 10, 2, 6));
  }
}

TEST_F(GossipFiles, KeepsLongTimesExactAndTheLastEnd) {
  EXPECT_EQ(Trace("0,0,1700000001\n", 1).value().End(), 1'700'000'001);
  EXPECT_EQ(Trace("0,0,1\n1,9,9\n", 1).value().End(), 9);
}

TEST_F(GossipFiles, RefusesATraceThatItCouldMisread) {
  const std::pair<const char*, const char*> cases[] = {
      {"node,start,end\n", "found no rows"},
      {"0,1,1.25\n", "ticks_per_unit"},
      {"0,0,1\n1,5,4\n", "line 2: expected an end no earlier than the start, `5`, found `4`"},
      {"0,-1,1\n", "line 1: expected a start that is a finite number, 0 or more, found `-1`"},
      {"0,0,inf\n", "found `inf`"},
      {"0,0,1e30\n", "within 1e+18 ticks"},
      {"\n3,0,1\n", "line 2: expected a node from 0 to 2, found `3`"},
      {"0.5,0,1\n", "found `0.5`"},
      {"0,1\n", "found 2 columns"},
      {"node,start,duration\n0,1,2\n", "A header must have `node`, `start` and `end`"}};
  for (const auto& [text, reason] : cases) ExpectRefusal(Trace(text).status(), reason);
}

}  // namespace
}  // namespace fedflock
