#include "common/tally.h"

#include <gtest/gtest.h>

#include <vector>

#include "common/random.h"

namespace fedflock {
namespace {

Tally Of(absl::Span<const double> values) {
  Tally tally;
  for (const double value : values) tally.Add(value);
  return tally;
}

TEST(Tally, GivesKnownStatistics) {
  const Tally tally = Of({2, 4, 4, 4, 5, 5, 7, 9});
  EXPECT_EQ(tally.Mean(), 5);
  EXPECT_EQ(tally.Deviation(), 2);
  EXPECT_EQ(tally.Min(), 2);
  EXPECT_EQ(tally.Max(), 9);
  EXPECT_EQ(Of({0.9, 0.9, 0.9}).Deviation(), 0);
}

TEST(Tally, KeepsWhatARunningSumWouldRoundAway) {
  EXPECT_EQ(Of({1e300, 0.1, -1e300}).Sum(), 0.1);
  for (const double value : {5e-324, -2.5e-308, -0.3, 1.7e308}) EXPECT_EQ(Of({value}).Sum(), value);
}

TEST(Tally, HasTheSameBitsInAnyOrderAndDivision) {
  RandomStream random(1, Purpose::kShuffle);
  std::vector<double> values(1000);
  for (double& value : values) value = random.Normal() * std::exp(10 * random.Normal());
  const Tally whole = Of(values);
  for (int trial = 0; trial < 20; ++trial) {
    random.Shuffle(absl::MakeSpan(values));
    const int64_t cut = trial == 0 ? 0 : random.Below(1000);
    Tally joined;
    joined.Add(Of(absl::MakeSpan(values).first(cut)).ToProto());
    joined.Add(Of(absl::MakeSpan(values).subspan(cut)).ToProto());
    EXPECT_EQ(joined.ToProto().SerializeAsString(), whole.ToProto().SerializeAsString());
  }
}

TEST(Tally, IsUndefinedWhenEmptyOrNotFinite) {
  for (const Tally& tally : {Tally(), Of({1, NAN}), Of({1, INFINITY})}) {
    for (const double figure : {tally.Mean(), tally.Deviation(), tally.Min(), tally.Max()})
      EXPECT_TRUE(std::isnan(figure));
  }
}

}  // namespace
}  // namespace fedflock
