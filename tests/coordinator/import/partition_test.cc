#include "coordinator/import/partition.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <cmath>
#include <numeric>
#include <set>

#include "coordinator/import/class_holders.h"
#include "coordinator/import/dirichlet.h"

namespace fedflock {
namespace {

using ::testing::AnyOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Le;
using ::testing::Not;
using ::testing::SizeIs;

constexpr int kClasses = 10;

pb::Partition Iid(int64_t clients) {
  pb::Partition partition;
  partition.mutable_iid()->set_clients(clients);
  return partition;
}

pb::Partition Shards(int64_t clients) {
  pb::Partition partition;
  partition.mutable_shards()->set_clients(clients);
  return partition;
}

pb::Partition Dirichlet(int64_t clients, double alpha, int64_t min_examples = 1) {
  pb::Partition partition;
  partition.mutable_dirichlet()->set_clients(clients);
  partition.mutable_dirichlet()->set_alpha(alpha);
  partition.mutable_dirichlet()->set_min_examples(min_examples);
  return partition;
}

pb::Partition Parsed(const std::string& text) {
  pb::Partition partition;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &partition));
  return partition;
}

using Clients = std::vector<std::vector<int32_t>>;

// Row r has the label r % kClasses, times `label_scale`. This checks what every partition promises.
absl::StatusOr<Clients> Divide(const pb::Partition& partition, int32_t count, int64_t seed = 1,
                               float label_scale = 1) {
  std::vector<int32_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<float> labels;
  labels.reserve(rows.size());
  for (const int32_t row : rows) labels.push_back(row % kClasses * label_scale);
  ASSIGN_OR_RETURN(const Ownership ownership,
                   Partition(partition, {.y = labels, .rows = count, .targets = 1}, rows, seed));
  StoreIndex index;
  GroupRows(ownership, index.client_offsets, index.client_rows);
  Clients clients;
  std::vector<int32_t> uses(count);
  for (int64_t client = 0; client < ownership.clients; ++client) {
    clients.emplace_back(index.client_rows.begin() + index.client_offsets[client],
                         index.client_rows.begin() + index.client_offsets[client + 1]);
    EXPECT_TRUE(std::ranges::is_sorted(clients.back()));
    for (const int32_t row : clients.back()) ++uses[row];
  }
  EXPECT_EQ(std::ranges::count(uses, 1), count);
  return clients;
}

std::vector<int64_t> Sizes(const Clients& clients) {
  std::vector<int64_t> sizes;
  for (const auto& rows : clients) sizes.push_back(std::ssize(rows));
  return sizes;
}

std::vector<int64_t> ClassCounts(const Clients& clients) {
  std::vector<int64_t> counts;
  for (const auto& rows : clients) {
    std::set<int32_t> classes;
    for (const int32_t row : rows) classes.insert(row % kClasses);
    counts.push_back(std::ssize(classes));
  }
  return counts;
}

TEST(Partition, IidDealsEvenly) { EXPECT_THAT(Sizes(*Divide(Iid(7), 100)), Each(AnyOf(14, 15))); }

TEST(Partition, IidTakesAMillionClients) {
  EXPECT_EQ(Divide(Iid(1'000'000), 1'000'000)->size(), 1'000'000);
}

TEST(Partition, ShardsGiveEachClientFewClasses) {
  const Clients clients = *Divide(Shards(50), 1000);
  EXPECT_THAT(Sizes(clients), Each(20));
  EXPECT_THAT(ClassCounts(clients), Each(Le(2)));
}

TEST(Partition, DependsOnTheSeedAlone) {
  for (const pb::Partition& partition :
       {Iid(10), Shards(10), Dirichlet(10, 0.5), Parsed("per_example {}"),
        Parsed("quantity { clients: 10 }"), Parsed("classes { clients: 10 }")}) {
    EXPECT_EQ(*Divide(partition, 200, 1), *Divide(partition, 200, 1));
    EXPECT_NE(*Divide(partition, 200, 1), *Divide(partition, 200, 2));
  }
}

TEST(Partition, DirichletEndsAndUsesEachRowOnceAtAnyAlpha) {
  for (const double alpha : {0.01, 1e-6, 1e-320, 1e308}) {
    for (const int64_t least : {0, 1, 10, 500}) {
      EXPECT_THAT(Sizes(*Divide(Dirichlet(100, alpha, least), 50'000)), Each(Ge(least)));
    }
  }
}

TEST(Partition, DirichletSkewFollowsAlpha) {
  const auto skewed = ClassCounts(*Divide(Dirichlet(100, 1e-6, 0), 50'000));
  EXPECT_EQ(std::reduce(skewed.begin(), skewed.end()), kClasses);
  EXPECT_THAT(ClassCounts(*Divide(Dirichlet(100, 1e-6, 10), 50'000)), Each(Le(2)));
  EXPECT_THAT(ClassCounts(*Divide(Dirichlet(100, 1000), 50'000)), Each(kClasses));
}

TEST(Partition, DirichletSharesHaveTheRightSecondMoment) {
  constexpr int kDraws = 20'000;
  RandomStream random(1, Purpose::kPartition);
  std::vector<double> weights(10);
  for (const double alpha : {1e-6, 0.01, 0.5, 5.0}) {
    double squares = 0;
    for (int draw = 0; draw < kDraws; ++draw) {
      DrawDirichletWeights(alpha, random, weights);
      const double total = std::reduce(weights.begin(), weights.end());
      for (const double weight : weights) squares += weight * weight / (total * total);
    }
    const double expected = (alpha + 1) / (10 * alpha + 1);
    EXPECT_NEAR(squares / kDraws, expected, 0.01 * expected) << alpha;
  }
}

TEST(Partition, PerExampleMakesEachRowAClient) {
  EXPECT_EQ(Sizes(*Divide(Parsed("per_example {}"), 1'000'000)),
            std::vector<int64_t>(1'000'000, 1));
}

TEST(Partition, BlocksKeepTheFilesOrder) {
  EXPECT_THAT(*Divide(Parsed("blocks { clients: 3 }"), 7),
              ElementsAre(ElementsAre(0, 1, 2), ElementsAre(3, 4), ElementsAre(5, 6)));
}

TEST(Partition, QuantityFollowsThePowerLaw) {
  for (const char* keys : {"min_examples: 10", "by_class: true"}) {
    const auto sizes =
        Sizes(*Divide(Parsed(absl::StrCat("quantity { clients: 10 ", keys, " }")), 1'000'100));
    for (int client = 0; client < 10; ++client) {
      const double drawn = 100 * (std::pow(client + 1, 4) - std::pow(client, 4));
      EXPECT_NEAR(sizes[client], 10 + drawn, 4 * std::sqrt(drawn)) << keys;
    }
  }
}

TEST(Partition, QuantityGivesEachClientItsMinimumAtAnyAlpha) {
  EXPECT_THAT(Sizes(*Divide(Parsed("quantity { clients: 3 alpha: 1e300 }"), 100)),
              ElementsAre(2, 2, 96));
  const Clients clients =
      *Divide(Parsed("quantity { clients: 3 alpha: 1e-320 by_class: true }"), 100);
  EXPECT_THAT(Sizes(clients), ElementsAre(80, 10, 10));
  EXPECT_THAT(ClassCounts(clients), Each(kClasses));
}

TEST(Partition, ClassesGivesEachClientThatMany) {
  EXPECT_THAT(ClassCounts(*Divide(Parsed("classes { clients: 5 }"), 100)), Each(2));
  EXPECT_THAT(
      ClassCounts(*Divide(Parsed("classes { clients: 1000 classes_per_client: 3 }"), 1'000'000)),
      Each(3));
}

TEST(Partition, EveryClassFindsAHolder) {
  RandomStream random(1, Purpose::kPartition);
  for (const int64_t classes : {4, 150'000, 200'000}) {
    const auto holders = DrawClassHolders(classes, 50'000, 4, random);
    EXPECT_THAT(holders, Each(Not(IsEmpty())));
    std::vector<std::set<int64_t>> held(50'000);
    for (int64_t number = 0; number < classes; ++number) {
      for (const int32_t client : holders[number]) held[client].insert(number);
    }
    EXPECT_THAT(held, Each(SizeIs(4)));
  }
}

TEST(Partition, RefusesTheImpossible) {
  const std::pair<const char*, const char*> cases[] = {
      {"blocks { clients: 101 }", "at least 101 training rows"},
      {"quantity { clients: 51 }", "`min_examples: 2`, found 100"},
      {"quantity { clients: 11 by_class: true }", "found 10 with the label 0"},
      {"classes { clients: 51 }", "`classes_per_client: 2`, found 100"},
      {"classes { clients: 4 }", "expected from 2 to 8 classes"},
      {"classes { clients: 2 classes_per_client: 11 }", "expected from 11 to 22 classes"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(Divide(Parsed(text), 100).status().message(), HasSubstr(message));
  }
  EXPECT_THAT(Divide(Iid(11), 10).status().message(),
              HasSubstr("at least 11 training rows for 11 clients, found 10"));
  EXPECT_THAT(Divide(Shards(6), 10).status().message(), HasSubstr("at least 12 training rows"));
  EXPECT_THAT(Divide(Dirichlet(100, 0.01, 501), 50'000).status().message(),
              HasSubstr("`min_examples: 501`, found 50000"));
  EXPECT_THAT(Divide(Dirichlet(2, 1), 10, 1, 0.5).status().message(),
              HasSubstr("found the label 0.5 in row 1"));
}

}  // namespace
}  // namespace fedflock
