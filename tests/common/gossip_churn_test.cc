#include <gmock/gmock.h>

#include <cmath>

#include "common/gossip/churn.h"
#include "common/random.h"
#include "tests/temp_folder.h"

namespace fedflock {
namespace {

// A `1` for each tick at which the node is there.
std::string Timeline(Churn& churn, int32_t node, int64_t ticks) {
  std::string timeline;
  for (int64_t tick = 0; tick < ticks; ++tick) timeline += churn.IsPresent(node, tick) ? '1' : '0';
  return timeline;
}

const ChurnTrace kTrace = {.offsets = {0, 2, 2, 3}, .bounds = {0, 2, 3, 4, 1, 5}};

TEST(Churn, IsAbsentByDefault) { EXPECT_EQ(Churn::Make({}, 3, 1, {}), nullptr); }

TEST(Churn, FollowsATraceOnceOrRepeatedly) {
  pb::Churn options;
  options.mutable_trace();
  const auto once = Churn::Make(options, 3, 1, kTrace);
  EXPECT_EQ(Timeline(*once, 0, 10), "1101000000");
  EXPECT_EQ(Timeline(*once, 1, 10), "0000000000");
  options.mutable_trace()->set_repeat(true);
  const auto repeated = Churn::Make(options, 3, 1, kTrace);
  EXPECT_EQ(Timeline(*repeated, 0, 10), "1101011010");
  EXPECT_EQ(Timeline(*repeated, 2, 10), "0111101111");
}

TEST(Churn, DrawsStretchesFromTheNodesStream) {
  pb::Churn options;
  options.mutable_exponential()->set_mean_online(6);
  options.mutable_exponential()->set_mean_offline(2);
  for (int32_t node = 0; node < 8; ++node) {
    RandomStream random(5, Purpose::kChurn, {node});
    std::string expected;
    for (bool online = random.Uniform() < 0.75; expected.size() < 200; online = !online) {
      const double length = -(online ? 6 : 2) * std::log(random.Uniform());
      expected.append(std::max(1LL, std::llround(length)), online ? '1' : '0');
    }
    EXPECT_EQ(Timeline(*Churn::Make(options, 8, 5, {}), node, std::ssize(expected)), expected);
    EXPECT_EQ(Churn::Make(options, 8, 5, {})->IsPresent(node, 199), expected[199] == '1');
  }
}

TEST(Churn, KeepsTheMeansOfLognormalStretches) {
  pb::Churn options;
  options.mutable_lognormal()->set_mean_online(60);
  options.mutable_lognormal()->set_mean_offline(40);
  const std::string timeline = Timeline(*Churn::Make(options, 1, 1, {}), 0, 1'000'000);
  int64_t arrivals = 0;
  for (size_t tick = 1; tick < timeline.size(); ++tick) {
    arrivals += timeline[tick] > timeline[tick - 1];
  }
  EXPECT_NEAR(std::ranges::count(timeline, '1'), 600'000, 20'000);
  EXPECT_NEAR(arrivals, 10'000, 400);
}

TEST(ChurnTrace, LoadsWhatItStoredAndNothingMalformed) {
  const TempFolder folder;
  const BlobStore blobs = BlobStore::Open(folder.path()).value();
  const auto load = [&](const ChurnTrace& trace, int64_t nodes) {
    return ChurnTrace::Load(trace.Put(blobs).value(), nodes, blobs);
  };
  EXPECT_EQ(load(kTrace, 3).value().offsets, kTrace.offsets);
  EXPECT_EQ(load(kTrace, 3).value().bounds, kTrace.bounds);
  EXPECT_FALSE(load(kTrace, 2).ok());
  EXPECT_FALSE(load({{0, 2}, {0, 1}}, 1).ok());
  EXPECT_FALSE(load({{0, 1}, {0, 1, 2}}, 1).ok());
  EXPECT_FALSE(load({{0, 1}, {2, 1}}, 1).ok());
  EXPECT_FALSE(load({{0, 1}, {-1, 1}}, 1).ok());
}

}  // namespace
}  // namespace fedflock
