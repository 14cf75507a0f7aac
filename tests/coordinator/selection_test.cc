#include "coordinator/federated/selection.h"

#include <gmock/gmock.h>

#include <set>

#include "coordinator/federated/privacy.h"

namespace fedflock {
namespace {

using testing::AllOf;
using testing::Each;
using testing::Ge;
using testing::Le;

TEST(Distinct, PicksEveryoneAboutEquallyAndNobodyTwice) {
  std::vector<int> picks(100);
  for (int round = 1; round <= 500; ++round) {
    const std::vector<int64_t> cohort =
        RandomStream(1, Purpose::kCohort, {round}).Distinct(10, 100);
    EXPECT_EQ(std::set(cohort.begin(), cohort.end()).size(), 10);
    for (const int64_t client : cohort) ++picks.at(client);
  }
  EXPECT_THAT(picks, Each(AllOf(Ge(20), Le(85))));
}

TEST(Distinct, TakesAllOrAFewOfVeryMany) {
  RandomStream random(1, Purpose::kCohort);
  EXPECT_THAT(random.Distinct(3, 3), testing::ElementsAre(0, 1, 2));
  EXPECT_EQ(random.Distinct(1000, int64_t{1} << 50).size(), 1000);
}

// The accountant relies on the size's being binomial, and not just right on average.
TEST(PoissonCohort, DrawsEachClientByItself) {
  constexpr int kRounds = 20'000;
  pb::Experiment experiment;
  experiment.mutable_federated()->set_clients_per_round(10);
  std::vector<int> picks(50);
  double squares = 0;
  for (int round = 1; round <= kRounds; ++round) {
    const std::vector<int64_t> cohort = PoissonCohort(experiment, 50, round);
    for (const int64_t client : cohort) ++picks.at(client);
    squares += static_cast<double>((std::ssize(cohort) - 10) * (std::ssize(cohort) - 10));
  }
  // Four deviations to each side.
  EXPECT_THAT(picks, Each(AllOf(Ge(4000 - 227), Le(4000 + 227))));
  EXPECT_NEAR(squares / kRounds, 50 * 0.2 * 0.8, 0.32);
  experiment.mutable_federated()->set_clients_per_round(3);
  EXPECT_THAT(PoissonCohort(experiment, 3, 1), testing::ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace fedflock
