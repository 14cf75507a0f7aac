#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <map>
#include <numeric>

#include "common/data/safetensors.h"
#include "common/data/stored_vectors.h"
#include "common/gossip/generators.h"
#include "common/gossip/placement.h"
#include "common/random.h"
#include "tests/temp_folder.h"

namespace fedflock {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::Le;
using ::testing::SizeIs;
using ::testing::StartsWith;

using Lists = std::vector<std::vector<int32_t>>;

Lists ListsOf(const Topology& graph) {
  Lists lists(graph.nodes());
  for (int32_t node = 0; node < graph.nodes(); ++node) {
    for (int32_t index = 0; index < graph.Degree(node); ++index) {
      lists[node].push_back(graph.Neighbour(node, index));
    }
  }
  return lists;
}

pb::Topology Options(const std::string& text) {
  pb::Topology options;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &options));
  return options;
}

Topology Draw(const std::string& text, int64_t nodes, int64_t seed = 1, int64_t round = 1) {
  pb::Topology options = Options(text);
  EXPECT_EQ(CompleteTopology(nodes, options), absl::OkStatus());
  return DrawTopology(options, nodes, seed, round);
}

TEST(Topology, SortsNeighboursAndDropsLoopsAndRepeats) {
  const std::vector<Topology::Edge> edges = {{0, 2}, {0, 1}, {2, 0}, {1, 1}, {0, 2}};
  EXPECT_EQ(ListsOf(Topology::FromEdges(4, edges, false)), (Lists{{1, 2}, {0}, {0}, {}}));
  const Topology directed = Topology::FromEdges(4, edges, true);
  EXPECT_EQ(ListsOf(directed), (Lists{{1, 2}, {}, {0}, {}}));
  EXPECT_EQ(directed.InDegree(1), 1);
  EXPECT_TRUE(directed.HasEdge(0, 1));
  EXPECT_FALSE(directed.HasEdge(1, 0));
  EXPECT_EQ(directed.CountParts(), 2);
}

TEST(Topology, GivesMixingWeightsByInDegreesOrByTheFile) {
  const std::vector<Topology::Edge> edges = {{0, 1}, {1, 0}, {2, 0}, {3, 0}, {1, 1}};
  const Topology plain = Topology::FromEdges(4, edges, true);
  EXPECT_EQ(plain.MixingWeight(pb::Gossip::metropolis, 0, 0), 0.25);
  EXPECT_EQ(plain.MixingWeight(pb::Gossip::uniform, 0, 0), 0.5);
  EXPECT_EQ(plain.MixingWeight(pb::Gossip::weighted, 2, 0), 0.25);
  const Topology weighted = Topology::FromEdges(4, edges, true, {1, 1, 2, 4, 3});
  EXPECT_EQ(weighted.MixingWeight(pb::Gossip::weighted, 0, 0), 0.25);
  EXPECT_EQ(weighted.MixingWeight(pb::Gossip::weighted, 3, 0), 0.5);
  EXPECT_EQ(Topology::Complete(8).MixingWeight(pb::Gossip::metropolis, 7, 6), 0.125);
}

TEST(Topology, LoadsWhatItStoredAndNothingMalformed) {
  const TempFolder folder;
  const BlobStore blobs = BlobStore::Open(folder.path()).value();
  const Topology graph = Topology::FromEdges(3, {{0, 1}, {2, 1}}, true, {1, 2});
  const std::string hash = graph.Put(blobs).value();
  const Topology loaded = Topology::Load(hash, 3, blobs).value();
  EXPECT_EQ(ListsOf(loaded), ListsOf(graph));
  EXPECT_EQ(loaded.InDegree(1), 2);
  EXPECT_EQ(loaded.MixingWeight(pb::Gossip::weighted, 2, 0), 0.5);
  EXPECT_FALSE(Topology::Load(hash, 4, blobs).ok());

  const auto loads = [&](const std::vector<int64_t>& offsets, const std::vector<int32_t>& lists,
                         const std::vector<float>& weights = {}) {
    const TensorFile file{{{"offsets", VectorView(offsets)},
                           {"neighbours", VectorView(lists)},
                           {"weights", VectorView(weights)}}};
    return Topology::Load(PutTensors(file, blobs).value(), 3, blobs).ok();
  };
  EXPECT_TRUE(loads({0, 2, 2, 2}, {1, 2}));
  EXPECT_TRUE(loads({0, 0, 0, 0}, {}));
  EXPECT_FALSE(loads({0, 3, 2, 2}, {1, 2}));
  EXPECT_FALSE(loads({0, 2, 2, 2}, {2, 1}));
  EXPECT_FALSE(loads({0, 2, 2, 2}, {0, 1}));
  EXPECT_FALSE(loads({0, 2, 2, 2}, {1, 3}));
  EXPECT_FALSE(loads({0, 2, 2, 2}, {1, 2}, {0.5}));
  EXPECT_FALSE(loads({0, 2, 2, 2}, {1, 2}, {0.5, -1}));
}

TEST(Generators, DrawTheFixedGraphs) {
  EXPECT_EQ(ListsOf(Draw("complete {}", 3)), (Lists{{1, 2}, {0, 2}, {0, 1}}));
  EXPECT_EQ(ListsOf(Draw("ring {}", 4)), (Lists{{1, 3}, {0, 2}, {1, 3}, {0, 2}}));
  EXPECT_EQ(ListsOf(Draw("star {}", 3)), (Lists{{1, 2}, {0}, {0}}));
  EXPECT_THAT(ListsOf(Draw("torus {}", 12))[3], ElementsAre(0, 2, 7, 11));
  EXPECT_THAT(ListsOf(Draw("torus { rows: 4 }", 12))[3], ElementsAre(0, 4, 5, 6));
  EXPECT_THAT(ListsOf(Draw("exponential {}", 8))[5], ElementsAre(1, 6, 7));
  for (const auto& [round, peer] : {std::pair(1, 1), {2, 2}, {3, 4}, {4, 1}}) {
    EXPECT_THAT(ListsOf(Draw("exponential { one_peer: true }", 8, 1, round))[0], ElementsAre(peer));
  }
}

TEST(Generators, DrawTinyGraphs) {
  for (const char* kind :
       {"ring {}", "star {}", "torus {}", "exponential {}", "exponential { one_peer: true }"}) {
    SCOPED_TRACE(kind);
    EXPECT_EQ(ListsOf(Draw(kind, 1)), Lists(1));
    EXPECT_EQ(ListsOf(Draw(kind, 2)), (Lists{{1}, {0}}));
    EXPECT_EQ(Draw(kind, 3).CountParts(), 1);
  }
}

TEST(Generators, DrawEveryRegularGraphThatExists) {
  for (int nodes = 1; nodes <= 20; ++nodes) {
    for (int degree = 0; degree < nodes; degree += 1 + nodes % 2) {
      const std::string options = absl::StrCat("regular { degree: ", degree, " }");
      for (int seed = 0; seed < 10; ++seed) {
        ASSERT_THAT(ListsOf(Draw(options, nodes, seed)), Each(SizeIs(degree)));
      }
    }
  }
  EXPECT_THAT(ListsOf(Draw("regular { degree: 200 }", 401)), Each(SizeIs(200)));
}

TEST(Generators, DrawEachPairWithItsChance) {
  EXPECT_EQ(Draw("erdos_renyi { p: 0 }", 9).edges(), 0);
  EXPECT_EQ(Draw("erdos_renyi { p: 1e-300 }", 9).edges(), 0);
  EXPECT_EQ(Draw("erdos_renyi { p: 1 }", 9).edges(), 72);
  std::map<std::pair<int, int>, int> counts;
  for (int seed = 0; seed < 2000; ++seed) {
    const Lists lists = ListsOf(Draw("erdos_renyi { p: 0.25 }", 5, seed));
    for (int node = 0; node < 5; ++node) {
      for (const int neighbour : lists[node]) ++counts[{node, neighbour}];
    }
  }
  // The deviation is 19.
  EXPECT_THAT(counts, AllOf(SizeIs(20), Each(testing::Pair(testing::_, AllOf(Ge(420), Le(580))))));
}

TEST(Generators, AttachByPreference) {
  const Topology graph = Draw("barabasi_albert { m: 3 }", 10'000);
  EXPECT_EQ(graph.edges(), 2 * 3 * 9997);
  EXPECT_EQ(graph.CountParts(), 1);
  // The degree m has the share 2 / (m + 2), against 1 / (m + 1) with no preference.
  EXPECT_NEAR(std::ranges::count(ListsOf(graph), 3, &Lists::value_type::size), 4000, 200);
  EXPECT_EQ(Draw("barabasi_albert { m: 8 }", 10).edges(), 32);
}

TEST(Generators, RewireTheirShareOfASmallWorld) {
  EXPECT_THAT(ListsOf(Draw("small_world { degree: 4 p: 0 }", 9))[0], ElementsAre(1, 2, 7, 8));
  EXPECT_EQ(Draw("small_world { degree: 8 p: 1 }", 9).edges(), 72);
  const Topology graph = Draw("small_world { degree: 4 p: 0.2 }", 10'000);
  EXPECT_EQ(graph.edges(), 40'000);
  int kept = 0;
  for (int node = 0; node < 10'000; ++node) kept += graph.HasEdge(node, (node + 1) % 10'000);
  EXPECT_NEAR(kept, 8000, 160);
}

TEST(Generators, RedrawOnlyWhenAsked) {
  for (const std::string kind : {"regular { degree: 4", "erdos_renyi { p: 0.2",
                                 "barabasi_albert { m: 2", "small_world { degree: 4"}) {
    const Lists fixed = ListsOf(Draw(kind + " }", 50));
    EXPECT_EQ(fixed, ListsOf(Draw(kind + " }", 50, 1, 2)));
    EXPECT_NE(fixed, ListsOf(Draw(kind + " }", 50, 2, 1)));
    const std::string redrawn = kind + " redraw: true }";
    EXPECT_NE(ListsOf(Draw(redrawn, 50, 1, 1)), ListsOf(Draw(redrawn, 50, 1, 2)));
  }
}

TEST(Generators, RefuseImpossibleGraphs) {
  const std::tuple<const char*, int64_t, const char*, const char*> cases[] = {
      {"regular { degree: 6 }", 6, "regular.degree", "nodes, 6, found 6"},
      {"regular { degree: 3 }", 7, "regular.degree", "even"},
      {"regular { degree: 1000 }", 1'000'000, "regular.degree", "at most 500000000"},
      {"small_world { degree: 3 }", 8, "small_world.degree", "even"},
      {"small_world { degree: 8 }", 8, "small_world.degree", "nodes, 8, found 8"},
      {"barabasi_albert { m: 5 }", 5, "barabasi_albert.m", "nodes, 5, found 5"},
      {"torus { rows: 5 }", 12, "torus.rows", "divisor"},
      {"erdos_renyi { p: 0.5 }", 1'000'000, "erdos_renyi.p", "at most 500000000"},
      {"exponential {}", 100'000'000, "exponential", "at most 500000000"}};
  for (const auto& [text, nodes, option, reason] : cases) {
    pb::Topology options = Options(text);
    const absl::Status status = CompleteTopology(nodes, options);
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << text;
    EXPECT_THAT(status.message(), AllOf(StartsWith(option), HasSubstr(reason)));
  }
}

// The undirected edges that cross between four equal workers, whose loads it checks.
int CutOf(const Topology& graph) {
  const auto workers = PlaceNodes(graph, std::vector<int64_t>(graph.nodes(), 1), {1, 1, 1, 1});
  for (int worker = 0; worker < 4; ++worker) {
    EXPECT_NEAR(std::ranges::count(workers, worker), graph.nodes() / 4.0, graph.nodes() / 128.0);
  }
  const Lists lists = ListsOf(graph);
  int cut = 0;
  for (int node = 0; node < graph.nodes(); ++node) {
    for (const int neighbour : lists[node]) cut += workers[node] < workers[neighbour];
  }
  return cut;
}

TEST(Placement, CutsFewEdges) {
  EXPECT_EQ(CutOf(Draw("ring {}", 1600)), 4);
  EXPECT_LE(CutOf(Draw("torus {}", 1600)), 4 * 40);
  // A random placement cuts 2400.
  EXPECT_LE(CutOf(Draw("regular { degree: 4 }", 1600)), 1500);

  std::vector<int32_t> order(1600);
  std::iota(order.begin(), order.end(), 0);
  RandomStream(1, Purpose::kShuffle).Shuffle(absl::MakeSpan(order));
  std::vector<Topology::Edge> ring(1600);
  for (int place = 0; place < 1600; ++place)
    ring[place] = {order[place], order[(place + 1) % 1600]};
  EXPECT_LE(CutOf(Topology::FromEdges(1600, ring, false)), 6);
}

TEST(Placement, SharesLoadsByCapacity) {
  EXPECT_THAT(PlaceNodes(Topology::Complete(5), {4, 1, 1, 1, 1}, {1, 1}),
              ElementsAre(0, 1, 1, 1, 1));
  EXPECT_THAT(PlaceNodes(Topology::Complete(4), {1, 1, 1, 1}, {3, 1}), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(PlaceNodes(Draw("ring {}", 3), {1, 1, 1}, {2}), ElementsAre(0, 0, 0));
}

TEST(Placement, AllowsMoreWorkersThanNodes) {
  const auto workers = PlaceNodes(Draw("ring {}", 2), {7, 7}, {1, 1, 1, 1, 1});
  EXPECT_THAT(workers, AllOf(SizeIs(2), Each(AllOf(Ge(0), Le(4)))));
  EXPECT_NE(workers[0], workers[1]);
}

}  // namespace
}  // namespace fedflock
