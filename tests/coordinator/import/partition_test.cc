#include "coordinator/import/partition.h"

#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "coordinator/import/dirichlet.h"

namespace fedflock {
namespace {

using ::testing::AnyOf;
using ::testing::Each;
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::Le;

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
  GroupRows(ownership, index);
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
  for (const pb::Partition& partition : {Iid(10), Shards(10), Dirichlet(10, 0.5)}) {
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

TEST(Partition, RefusesTheImpossible) {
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
