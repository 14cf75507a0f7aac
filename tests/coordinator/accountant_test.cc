#include "coordinator/federated/accountant.h"

#include <gtest/gtest.h>

#include <cmath>

// The known answers are those in the tests of Opacus and of Google's differential-privacy library.
namespace fedflock {
namespace {

TEST(Accountant, GivesOpacussEpsilon) {
  EXPECT_NEAR(Accountant(0.04, 1.5, 1e-5).EpsilonAfter(2250), 7.32911117143, 1e-8);
}

TEST(Accountant, GivesKnownDivergences) {
  for (const auto& [order, known] :
       {std::pair(5, 2.18075656e-3), {50, 2.38460375e-2}, {100, 167.416308}})
    EXPECT_NEAR(50 * RenyiDivergence(0.01, 2.5, order) / known, 1, 1e-6) << order;
}

TEST(Accountant, ConvertsToKnownEpsilons) {
  double flat = INFINITY;
  for (int order = 2; order <= 32; ++order) flat = std::min(flat, EpsilonOf(1.1, order, 1e-5));
  EXPECT_NEAR(flat, 1.32783806176, 1e-10);
  double gaussian = INFINITY;
  for (int step = 1; step < 50'000; ++step) {
    const double order = 1 + step / 1000.0;
    gaussian = std::min(gaussian, EpsilonOf(RenyiDivergence(1, 4.530877117, order), order, 1e-6));
  }
  EXPECT_NEAR(gaussian, 1, 1e-7);
}

TEST(Accountant, IntegralMeetsTheSumAtWholeOrders) {
  for (const double chance : {1e-4, 0.04, 0.5, 0.999}) {
    for (const double multiplier : {0.01, 0.1, 0.3, 0.7, 2.0, 30.0}) {
      for (const double order : {2.0, 5.0, 10.0}) {
        const double sum = RenyiDivergence(chance, multiplier, order);
        EXPECT_NEAR(RenyiDivergence(chance, multiplier, order + 1e-11), sum, 1e-7 * sum + 1e-14)
            << chance << " " << multiplier << " " << order;
      }
    }
  }
}

TEST(Accountant, FindsTheLeastNoiseForATarget) {
  EXPECT_NEAR(MultiplierFor(7.32911117143, 0.04, 2250, 1e-5), 1.5, 1e-5);
  const double multiplier = MultiplierFor(0.1, 0.01, 1000, 1e-5);
  EXPECT_LE(Accountant(0.01, multiplier, 1e-5).EpsilonAfter(1000), 0.1);
  EXPECT_GT(Accountant(0.01, multiplier * 0.9999, 1e-5).EpsilonAfter(1000), 0.1);
  EXPECT_EQ(MultiplierFor(1e-9, 0.01, 1000, 1e-5), INFINITY);
  EXPECT_EQ(Accountant(0.5, 0, 1e-5).EpsilonAfter(1), INFINITY);
}

}  // namespace
}  // namespace fedflock
