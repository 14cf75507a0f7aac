#include "coordinator/scheduling.h"

#include <gmock/gmock.h>

namespace fedflock {
namespace {

using testing::ElementsAre;

TEST(Scheduler, GivesAHugeClientAWorkerOfItsOwn) {
  const std::vector<int64_t> rows{10, 1000, 30, 20};
  const auto shares =
      Scheduler({1, 1}).Assign(4, [&](int64_t task) { return Scheduler::Task{rows[task]}; });
  EXPECT_THAT(shares, ElementsAre(ElementsAre(1), ElementsAre(2, 3, 0)));
}

TEST(Scheduler, FollowsThreadsAndThenMeasurements) {
  const auto equal = [](int64_t /*task*/) { return Scheduler::Task{50}; };
  Scheduler scheduler({3, 1});
  EXPECT_EQ(scheduler.Assign(100, equal)[0].size(), 75);
  scheduler.Measure(0, 10, 500, 4.0);
  scheduler.Measure(1, 10, 500, 1.0);
  EXPECT_EQ(scheduler.Assign(100, equal)[0].size(), 20);
  EXPECT_THAT(scheduler.Split(10), ElementsAre(0, 2, 10));
}

TEST(Scheduler, LeavesClientsWithTheirStateWhileThatWorkerHasRoom) {
  const std::vector holders{1, 1, 1, 0, 1, Scheduler::kNobody};
  const auto shares =
      Scheduler({1, 1}).Assign(6, [&](int64_t task) { return Scheduler::Task{50, holders[task]}; });
  EXPECT_THAT(shares, ElementsAre(ElementsAre(3, 4, 5), ElementsAre(0, 1, 2)));
}

TEST(Scheduler, RetriesAWorkerThatWasSlowOnce) {
  const auto equal = [](int64_t /*task*/) { return Scheduler::Task{50}; };
  Scheduler scheduler({1, 1});
  scheduler.Measure(0, 1, 50, 1.0);
  scheduler.Measure(1, 1, 50, 20.0);
  int idle_rounds = 0;
  for (; idle_rounds < 1000 && scheduler.Assign(2, equal)[1].empty(); ++idle_rounds) {
    scheduler.Measure(1, 0, 0, 0);
  }
  EXPECT_THAT(idle_rounds, testing::AllOf(testing::Gt(0), testing::Lt(300)));
}

}  // namespace
}  // namespace fedflock
