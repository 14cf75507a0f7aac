#include "worker/federated/aggregator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>
#include <gmock/gmock.h>

#include "tests/worker/devices.h"

namespace fedflock {
namespace {

using testing::ElementsAre;

pb::ModelGraph Model() {
  pb::ModelGraph model;
  for (const auto role : {pb::StateTensor::PARAMETER, pb::StateTensor::FLOAT_BUFFER,
                          pb::StateTensor::INTEGER_BUFFER}) {
    pb::StateTensor& tensor = *model.add_state();
    tensor.set_name(pb::StateTensor::Role_Name(role));
    tensor.set_role(role);
    tensor.add_shape(role == pb::StateTensor::PARAMETER ? 10'000 : 16);
  }
  return model;
}

// Runs the same rounds through the host's aggregator and the one for tensors.
class AggregatorTest : public KernelTest {
 protected:
  void Create(const pb::Optimizer& server) {
    const AggregatorOptions options{layout_, Optimizer(server).rule()};
    host_ = MakeHostAggregator(options, ModelState::Zeros(layout_, at::kCPU), pool_);
    tensor_ = MakeTensorAggregator(options, ModelState::Zeros(layout_, where()), device());
  }

  ModelState RandomClients() {
    ModelState clients = ModelState::Zeros(layout_, at::kCPU, {3});
    clients.floats.copy_(at::randn(clients.floats.sizes(), generator_));
    clients.integers.copy_(at::arange(-1, 2, at::kLong).mul((1 << 24) + 1).unsqueeze(1));
    return clients;
  }

  StepOutcome Round(const ModelState& clients) {
    const SumPlan plan{{1, 3, 4}, {0x1p30, 0x1p30, 1}, {64, 64, 64}};
    host_->Begin(plan);
    tensor_->Begin(plan);
    const at::Tensor positions = at::arange(3, at::kLong);
    for (int i = 0; i < 3; ++i) {
      host_->Add(i % 2, {{i}, positions.narrow(0, i, 1)},
                 {clients.floats.narrow(0, i, 1), clients.integers.narrow(0, i, 1)});
    }
    tensor_->Add(0, {{0, 1, 2}, positions.to(where())},
                 {clients.floats.to(where()), clients.integers.to(where())});
    EXPECT_TRUE(host_->LocalSum().ok());
    EXPECT_TRUE(tensor_->LocalSum().ok());
    EXPECT_TRUE(host_->Step({1, 1}, {}).ok());
    EXPECT_TRUE(tensor_->Step({1, 1}, {}).ok());
    const StepOutcome outcome = host_->Outcome();
    const StepOutcome other = tensor_->Outcome();
    EXPECT_EQ(other.stepped, outcome.stepped);
    EXPECT_EQ(other.diverged, outcome.diverged);
    EXPECT_EQ(other.overflowed_tensors, outcome.overflowed_tensors);
    EXPECT_THAT(other.magnitudes, testing::Pointwise(testing::FloatNear(1e-5), outcome.magnitudes));
    EXPECT_TRUE(tensor_->model().floats.cpu().allclose(model().floats, 1e-5, 1e-6));
    EXPECT_TRUE(tensor_->model().integers.cpu().equal(model().integers));
    return outcome;
  }

  const ModelState& model() const { return host_->model(); }

 private:
  const StateLayout layout_{Model()};
  ThreadPool pool_{2};
  at::Generator generator_ = at::detail::createCPUGenerator(1);
  std::unique_ptr<Aggregator> host_;
  std::unique_ptr<Aggregator> tensor_;
};

TEST_P(AggregatorTest, TakesTheWeightedMeanAndTheLargestInteger) {
  Create({});
  const ModelState clients = RandomClients();
  EXPECT_TRUE(Round(clients).stepped);
  const at::Tensor mean =
      clients.floats[0].add(clients.floats[1], 3).add(clients.floats[2], 4).div(8);
  EXPECT_TRUE(model().floats.allclose(mean, 1e-6, 1e-6));
  EXPECT_TRUE(model().integers.equal(clients.integers[2]));
}

TEST_P(AggregatorTest, LeavesOutTheWholeOfADivergedClient) {
  Create({});
  const ModelState clients = RandomClients();
  clients.floats[2][0] = 1e30;
  clients.floats[2][-1] = NAN;
  const StepOutcome outcome = Round(clients);
  EXPECT_THAT(outcome.diverged, ElementsAre(2));
  EXPECT_TRUE(
      model().floats.allclose(clients.floats[0].add(clients.floats[1], 3).div(4), 1e-6, 1e-6));
  EXPECT_TRUE(model().integers.equal(clients.integers[1]));
}

TEST_P(AggregatorTest, TakesNoStepOnAnOverflowAndGoesOnAfterIt) {
  pb::Optimizer server;
  server.mutable_yogi();
  Create(server);
  Round(RandomClients());
  const at::Tensor before = model().floats.clone();
  const ModelState clients = RandomClients();
  clients.floats[1][-1] = 1e20;
  EXPECT_THAT(Round(clients).overflowed_tensors, ElementsAre(1));
  EXPECT_TRUE(model().floats.equal(before));
  EXPECT_TRUE(Round(RandomClients()).stepped);
}

INSTANTIATE_ON_GPUS(AggregatorTest);

}  // namespace
}  // namespace fedflock
