#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>

#include "common/experiment/experiment.h"
#include "common/model/modules.h"
#include "common/model/sequential.h"
#include "tests/worker/devices.h"
#include "tests/worker/random_store.h"
#include "worker/engine/torch/stacked_engine.h"

namespace fedflock {
namespace {

using kernels::Tiling;

constexpr int64_t kClients = 3;

// Three uneven clients with short last batches, in two slots.
class Study {
 public:
  Study(const Shape& shape, std::string_view layers, const std::vector<std::string>& overrides = {})
      : experiment_(ParseExperiment(
                        absl::StrCat("model: {layers: [", layers, "]}\n",
                                     "client: {batch_size: 5, optimizer: {kind: sgd, lr: 0.02}}"),
                        "test", overrides)
                        .value()),
        model_(BuildSequential(experiment_.model().layers(), shape).value()),
        store_(RandomStore(folder_, shape, {0, 8, 13, 15})) {}

  pb::ModelGraph& model() { return model_; }
  const Job& job() const { return job_; }

  // For each tensor, its change in each client, and last the clients' losses.
  std::vector<at::Tensor> Train(Device& device, std::optional<FusedGraph> fused) const {
    const auto engine = MakeStackedEngine(job_, {.clients_in_flight = 2}, device, std::move(fused));
    struct Collector : ResultSink {
      void Add(int /*thread*/, const Positions& positions, const ModelState& states) override {
        all.floats.index_copy_(0, positions.device, states.floats);
        all.integers.index_copy_(0, positions.device, states.integers);
      }
      ModelState all;
    } collector;
    collector.all = ModelState::Zeros(engine->layout(), device.torch(), {kClients});
    const ModelState start = ModelState::From(DrawWeights(model_, 1), engine->layout(), device);
    const std::atomic<bool> cancelled = false;
    const std::vector<Visit> visits{{0, 1}, {1, 1}, {2, 1}};
    const at::Tensor figures = engine->Train({visits, start, 1, cancelled}, collector).value();

    std::vector<at::Tensor> changes;
    for (const TensorPlace& place : engine->layout().places()) {
      const at::Tensor base = job_.ReturnsGradient() ? start.View(place) * 0 : start.View(place);
      changes.push_back((collector.all.View(place) - base).cpu().to(at::kDouble).flatten());
      collector.all.View(place).zero_();
    }
    EXPECT_FALSE(collector.all.floats.any().item<bool>()) << "the padding must stay zero";
    changes.push_back(figures.cpu().flatten());
    return changes;
  }

  // With LibTorch on the CPU, tensor by tensor.
  void ExpectAgreement(Device& device, const TilingRule& tiling = ChooseTiling) const {
    Device cpu;
    const std::vector<at::Tensor> expected = Train(cpu, {});
    FusedGraph graph = Fuse(job_).value();
    graph.tiling = tiling;
    const double tolerance = graph.precision == kernels::kFp32   ? 1e-4
                             : graph.precision == kernels::kTf32 ? 5e-3
                                                                 : 4e-2;
    const std::vector<at::Tensor> found = Train(device, graph);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LE((found[i] - expected[i]).norm().item<double>(),
                tolerance * expected[i].norm().item<double>() + 1e-6)
          << (std::cmp_less(i, model_.state_size()) ? model_.state(static_cast<int>(i)).name()
                                                    : "losses");
    }
  }

 private:
  TempFolder folder_;
  pb::Experiment experiment_;
  pb::ModelGraph model_;
  Store store_;
  Job job_{experiment_, model_, store_};
};

std::string Conv(int channels, std::string_view kernel, std::string_view rest = "") {
  return absl::StrCat("{kind: conv2d, out_channels: ", channels, ", kernel_size: ", kernel,
                      rest.empty() ? "" : ", ", rest, "}, ");
}
std::string Linear(int outputs) {
  return absl::StrCat("{kind: linear, out_features: ", outputs, "}, ");
}
std::string Head() { return "flatten, " + Linear(3); }
const char* const kPool = "{kind: max_pool2d, kernel_size: 2}, ";

TilingRule Always(Tiling tiling) {
  return [=](const kernels::ProductShape& shape, Occupancy) { return Fitted(tiling, shape); };
}

using FusedStepTest = KernelTest;

TEST_P(FusedStepTest, JoinsPoolsRelusAndDropoutsToTheirLayers) {
  const Study study({1, 13, 12}, Conv(6, "3") + "relu, " + kPool + Conv(9, "2") + kPool +
                                     "relu, {kind: dropout, p: 0.25}, flatten, " + Linear(21) +
                                     "{kind: dropout, p: 0.5}, " + Linear(3));
  EXPECT_THAT(Fuse(study.job())->layers, testing::SizeIs(4));
  study.ExpectAgreement(device());
}

// Without kinks, so that rounding cannot move a gradient far.
std::string SmoothNetwork() {
  return Conv(12, "3", "padding: 1") + "tanh, " + Conv(70, "[3, 2]", "padding: 1, bias: false") +
         Head();
}

TEST_P(FusedStepTest, EveryWayOfTilingAgreesInFp32) {
  const Study study({3, 4, 3}, SmoothNetwork());
  for (const Tiling& tiling : {Tiling{{16, 16}, {2, 1}, 0, 3}, Tiling{{64, 32}, {3, 2}, 3, 1}})
    study.ExpectAgreement(device(), Always(tiling));
}

TEST_P(FusedStepTest, EveryWayOfTilingAgreesInBf16) {
  const Study study({2, 4, 3}, SmoothNetwork(), {"precision=bf16"});
  for (const Tiling& tiling : {Tiling{{32, 32}, {1, 2}, 1, 2}, Tiling{{64, 64}, {2, 2}, 2, 2},
                               Tiling{{16, 8}, {1, 3}, 4, 1}})
    study.ExpectAgreement(device(), Always(tiling));
}

TEST_P(FusedStepTest, AgreesInTf32) {
  Study({37}, Linear(19) + "sigmoid, " + Linear(3), {"precision=tf32"}).ExpectAgreement(device());
}

TEST_P(FusedStepTest, PoolsInSharedMemoryToo) {
  Study({8, 7, 6}, Conv(8, "1") + Conv(20, "3", "padding: 1") + kPool + Head())
      .ExpectAgreement(device(), Always({{32, 16}, {2, 2}, 2, 1}));
}

TEST_P(FusedStepTest, StridesAndDilations) {
  Study({2, 13, 11}, Conv(4, "2", "dilation: 2, stride: [1, 2]") +
                         Conv(5, "3", "dilation: [2, 1], padding: 2") +
                         Conv(9, "3", "stride: [2, 1], padding: 1") +
                         Conv(4, "[1, 2]", "stride: [2, 3]") + Head())
      .ExpectAgreement(device());
}

TEST_P(FusedStepTest, AStrideTogetherWithADilation) {
  Study({1, 12, 13},
        Conv(3, "1") + Conv(4, "3", "stride: [2, 3], dilation: 2, padding: 1") + Head())
      .ExpectAgreement(device());
}

TEST_P(FusedStepTest, PoolsAndActivations) {
  Study({2, 15, 14},
        "{kind: dropout, p: 0.1}, " + Conv(5, "2") +
            "gelu, {kind: max_pool2d, kernel_size: 3, stride: 2, padding: 1}, sigmoid, "
            "{kind: avg_pool2d, kernel_size: [3, 2], stride: [1, 2], padding: 1}, "
            "{kind: gelu, approximate: tanh}, {kind: adaptive_avg_pool2d, output_size: [3, 5]}, " +
            Head())
      .ExpectAgreement(device());
}

TEST_P(FusedStepTest, Norms) {
  Study({2, 5, 4}, Conv(12, "2", "bias: false") + "batch_norm2d, relu, " + Conv(6, "2") +
                       "{kind: group_norm, num_groups: 2}, tanh, layer_norm, " + Head())
      .ExpectAgreement(device());
}

TEST_P(FusedStepTest, ValuesWithSeveralReaders) {
  const Shape shape{2, 6, 6};
  Study study(shape, Head());
  const pb::Experiment parts = ParseExperiment("model: {layers: [" + Conv(5, "3", "padding: 1") +
                                                   kPool + "relu, " + Head() + "]}",
                                               "test", {})
                                   .value();
  const auto layer = [&](int index) { return parts.model().layers(index); };
  study.model() = BuildModules({{.layer = layer(0)},
                                {.name = "pooled", .layer = layer(1)},
                                {.layer = layer(2)},
                                {.layer = layer(0)},
                                {.addend = "pooled"},
                                {.layer = layer(2)},
                                {.layer = layer(3)},
                                {.layer = layer(4)}},
                               shape)
                      .value();
  study.ExpectAgreement(device());
}

TEST_P(FusedStepTest, OtherOptimisersLossesAndImages) {
  for (const auto& overrides : std::vector<std::vector<std::string>>{
           {"client.optimizer={kind: adam, lr: 0.01, eps: 0.01}", "model.loss=mse"},
           {"federated.algorithm=fedsgd", "model.loss=bce_with_logits"},
           {"data.images={padding: 1, flip: true}", "model.loss=mse"}}) {
    SCOPED_TRACE(overrides[0]);
    Study({1, 4, 4}, "flatten, " + Linear(1), overrides).ExpectAgreement(device());
  }
}

INSTANTIATE_ON_GPUS(FusedStepTest);

TEST(Fuse, NamesWhatItCannotRun) {
  const auto refusal = [](std::string_view layers, const std::vector<std::string>& overrides = {}) {
    return std::string(Fuse(Study({1, 20, 20}, layers, overrides).job()).status().message());
  };
  EXPECT_EQ(refusal(Head(), {"precision=fp16"}), "fp16");
  EXPECT_THAT(refusal(Conv(2, "1") + Conv(2, "2", "stride: 5") + Head()),
              testing::HasSubstr("so long a stride"));
  EXPECT_THAT(refusal(Conv(2, "1") + "{kind: max_pool2d, kernel_size: 17}, " + Head()),
              testing::HasSubstr("max-pool"));
}

}  // namespace
}  // namespace fedflock
