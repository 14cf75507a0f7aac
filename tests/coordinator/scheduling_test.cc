#include "coordinator/scheduling.h"

#include <gmock/gmock.h>

#include <numeric>
#include <set>

namespace fedflock {
namespace {

using testing::ElementsAre;

TEST(SampleCohort, PicksEveryoneAboutEquallyAndNobodyTwice) {
  std::vector<int> picks(100);
  for (int round = 1; round <= 500; ++round) {
    const std::vector<int64_t> cohort = SampleCohort(1, round, 100, 10);
    EXPECT_EQ(std::set(cohort.begin(), cohort.end()).size(), 10);
    for (const int64_t client : cohort) ++picks.at(client);
  }
  EXPECT_THAT(picks, testing::Each(testing::AllOf(testing::Ge(20), testing::Le(85))));
}

TEST(SampleCohort, TakesAllOrAFewOfVeryMany) {
  EXPECT_THAT(SampleCohort(1, 1, 3, 3), ElementsAre(0, 1, 2));
  EXPECT_EQ(SampleCohort(1, 1, int64_t{1} << 50, 1000).size(), 1000);
}

TEST(Scheduler, GivesAHugeClientAWorkerOfItsOwn) {
  const std::vector<int64_t> rows{10, 1000, 30, 20};
  const auto shares =
      Scheduler({1, 1}).Assign({0, 1, 2, 3}, [&](int64_t client) { return rows[client]; });
  EXPECT_THAT(shares, ElementsAre(ElementsAre(1), ElementsAre(2, 3, 0)));
}

TEST(Scheduler, FollowsThreadsAndThenMeasurements) {
  std::vector<int64_t> cohort(100);
  std::iota(cohort.begin(), cohort.end(), 0);
  const auto equal = [](int64_t /*client*/) { return int64_t{50}; };
  Scheduler scheduler({3, 1});
  EXPECT_EQ(scheduler.Assign(cohort, equal)[0].size(), 75);
  scheduler.Measure(0, 10, 500, 4.0);
  scheduler.Measure(1, 10, 500, 1.0);
  EXPECT_EQ(scheduler.Assign(cohort, equal)[0].size(), 20);
  EXPECT_THAT(scheduler.Split(10), ElementsAre(0, 2, 10));
}

TEST(Scheduler, RetriesAWorkerThatWasSlowOnce) {
  const auto equal = [](int64_t /*client*/) { return int64_t{50}; };
  Scheduler scheduler({1, 1});
  scheduler.Measure(0, 1, 50, 1.0);
  scheduler.Measure(1, 1, 50, 20.0);
  int idle_rounds = 0;
  for (; idle_rounds < 1000 && scheduler.Assign({0, 1}, equal)[1].empty(); ++idle_rounds) {
    scheduler.Measure(1, 0, 0, 0);
  }
  EXPECT_THAT(idle_rounds, testing::AllOf(testing::Gt(0), testing::Lt(300)));
}

}  // namespace
}  // namespace fedflock
