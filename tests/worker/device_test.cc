#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <gmock/gmock.h>

#include "tests/temp_folder.h"
#include "tests/worker/devices.h"
#include "worker/engine/memory_plan.h"
#include "worker/engine/torch/lane_choice.h"
#include "worker/engine/torch/loss_scaler.h"

namespace fedflock {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename T>
std::vector<T> Values(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().contiguous();
  return {host.const_data_ptr<T>(), host.const_data_ptr<T>() + host.numel()};
}

TEST_P(DeviceTest, CopiesBothWaysAndAccountsForThePhases) {
  const at::Tensor ramp = at::arange(100'000, at::kLong);
  device().Enter(pb::Activity::GATHER);
  const at::Tensor doubled = device().Upload(ramp).mul(2);
  device().Enter(pb::Activity::TRAIN);
  EXPECT_TRUE(device().Download(doubled).Wait().equal(ramp.mul(2)));
  device().Enter(pb::Activity::IDLE);

  const pb::Activity activity = device().TakeActivity();
  std::vector<std::pair<Phase, int64_t>> spans;
  for (const auto& span : activity.spans()) spans.emplace_back(span.phase(), span.bytes());
  std::vector<std::pair<Phase, int64_t>> expected{{pb::Activity::GATHER, 0},
                                                  {pb::Activity::TRAIN, 0}};
  if (!where().is_cpu())
    expected.insert(expected.end(),
                    {{pb::Activity::TO_DEVICE, 800'000}, {pb::Activity::TO_HOST, 800'000}});
  EXPECT_EQ(spans, expected);
  EXPECT_GT(activity.memory_bytes(), 0);
}

TEST_P(DeviceTest, LossScalingSkipsOnlyTheSlotThatOverflowed) {
  LossScaler scaler(3, where());
  const auto step = [&](float second_gradient, float third_loss) {
    const at::Tensor gradients = scaler.Scales(3).unsqueeze(1).repeat({1, 2});
    const at::Tensor losses = at::ones({3}, where());
    gradients[1][1].mul_(second_gradient);
    gradients[2][0].mul_(third_loss);
    losses[2].fill_(third_loss);
    const at::Tensor skip = scaler.Unscale(gradients, losses);
    EXPECT_THAT(Values<float>(gradients[0]), ElementsAre(1, 1));
    return Values<int64_t>(skip.to(at::kLong));
  };
  EXPECT_THAT(step(INFINITY, NAN), ElementsAre(0, 1, 0));
  EXPECT_THAT(Values<float>(scaler.Scales(3)), ElementsAre(1024, 128, 1024));
  for (int i = 0; i < 3; ++i) EXPECT_THAT(step(INFINITY, 1), ElementsAre(0, 1, 0));
  // With no scale left it has diverged.
  EXPECT_THAT(step(INFINITY, 1), ElementsAre(0, 0, 0));
  for (int i = 0; i < 195; ++i) step(1, 1);
  EXPECT_THAT(Values<float>(scaler.Scales(3)), ElementsAre(2048, 1, 2048));

  const at::Tensor slots = at::arange(3, at::dtype(at::kLong).device(where()));
  EXPECT_THAT(Values<int64_t>(scaler.Skipped(slots)), ElementsAre(0, 4, 0));
  scaler.Reset(slots.narrow(0, 1, 1));
  EXPECT_THAT(Values<float>(scaler.Scales(3)), ElementsAre(2048, 1024, 2048));
}

INSTANTIATE_ON_DEVICES(DeviceTest);

// One rank covers the forming, the polling and the abort; the system tests run two.
TEST(cudaNccl, SumsAndExchangesOnOneRank) {
  if (CountGpus() == 0) GTEST_SKIP() << "no GPU";
  const auto gpu = OpenGpu(0);
  const auto network = PeerNetwork::Start("127.0.0.1", "token").value();
  const std::atomic<bool> cancelled = false;
  for (int run = 1; run <= 2; ++run) {
    const auto nccl = MakeNcclCollective(network->Join(run, 0, {"unused"}), cancelled);
    const at::Tensor values = at::arange(1000, at::dtype(at::kLong).device(gpu->torch()));
    const at::Tensor received = values.new_zeros({1000});
    ASSERT_EQ(nccl->AllReduce(values), absl::OkStatus());
    ASSERT_EQ(nccl->Exchange({{0, values}}, {{0, received}}), absl::OkStatus());
    ASSERT_EQ(nccl->Wait(), absl::OkStatus());
    EXPECT_TRUE(received.cpu().equal(at::arange(1000, at::kLong)));
  }
}

TEST(MemoryPlan, StaysWithinTheBudgetAndUsesIt) {
  RandomStream random(1, Purpose::kShuffle);
  for (int i = 0; i < 2000; ++i) {
    const MemoryNeeds needs{random.Below(1000), 1 + random.Below(1000),
                            random.Below(2) * random.Below(50'000)};
    const int64_t budget = needs.shared + needs.per_client + 4 + random.Below(50'000);
    const int64_t most = 1 + random.Below(100);
    const MemoryPlan plan = PlanMemory(needs, budget, most).value();
    EXPECT_LE(plan.total_bytes, budget);
    EXPECT_TRUE(plan.clients_in_flight == most || plan.total_bytes + needs.per_client > budget);
    if (needs.shared + needs.data + most * needs.per_client <= budget) {
      EXPECT_EQ(plan.staging_bytes, 0);
    }
  }
}

TEST(MemoryPlan, SaysWhatOneClientNeeds) {
  EXPECT_THAT(PlanMemory({100, 50}, 149, 8).status().message(),
              testing::AllOf(HasSubstr("150 bytes"), HasSubstr("149 bytes")));
}

TEST(LaneChoice, TakesTheFastestThatFitsAndKeepsIt) {
  const TempFolder folder;
  std::vector<int> tried;
  const auto time = [&](int lanes) -> absl::StatusOr<double> {
    tried.push_back(lanes);
    if (lanes == 10) return absl::ResourceExhaustedError("");
    return 1.0 / lanes;
  };
  EXPECT_EQ(ChooseLanes(10, folder.path(), "a", time).value().lanes, 4);
  const LaneChoice again = ChooseLanes(10, folder.path(), "a", time).value();
  EXPECT_EQ(again.lanes, 4);
  EXPECT_THAT(again.note, HasSubstr("earlier run"));
  EXPECT_EQ(ChooseLanes(2, folder.path(), "b", time).value().lanes, 2);
  EXPECT_THAT(tried, ElementsAre(1, 4, 10, 1, 2));
}

}  // namespace
}  // namespace fedflock
