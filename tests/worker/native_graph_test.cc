#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <functional>
#include <string>

#include "common/experiment/experiment.h"
#include "common/model/graph.h"
#include "common/model/layers.h"
#include "common/model/weights.h"
#include "tests/worker/random_store.h"
#include "worker/engine/native/native_network.h"
#include "worker/engine/torch/torch_network.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

using Change = std::function<void(pb::ModelGraph&)>;

template <typename Message>
Message Parsed(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

pb::Layer LayerOf(const std::string& text) { return Parsed<pb::Layer>(text); }

// Changes the node that gives `output`, in both graphs.
Change Edit(const std::string& output, const std::function<void(pb::Node&)>& edit) {
  return [=](pb::ModelGraph& model) {
    for (pb::Graph* graph : {model.mutable_train(), model.mutable_eval()}) {
      for (pb::Node& node : *graph->mutable_nodes()) {
        if (node.output() == output) edit(node);
      }
    }
  };
}

Change Set(const std::string& output, const std::string& name, const std::string& value) {
  return Edit(output, [=](pb::Node& node) {
    (*node.mutable_arguments())[name] = Parsed<pb::Argument>(value);
  });
}

Change LeaveOut(const std::string& output, const std::vector<std::string>& names) {
  return Edit(output, [=](pb::Node& node) {
    for (const std::string& name : names) EXPECT_EQ(node.mutable_arguments()->erase(name), 1);
  });
}

Change Become(const std::string& output, const std::string& op) {
  return Edit(output, [=](pb::Node& node) { node.set_op(op); });
}

Change All(const std::vector<Change>& changes) {
  return [=](pb::ModelGraph& model) {
    for (const Change& change : changes) change(model);
  };
}

Change MeanOver(const std::string& dimensions) {
  return All({Become("global", "aten::mean.dim"), LeaveOut("global", {"output_size"}),
              Set("global", "dim", "integers {values: " + dimensions + "}"),
              Set("global", "keepdim", "flag: true")});
}

Layers& Head(Layers& layers) {
  return layers.GlobalAveragePool().Named("global").Flatten().Named("flat").Linear(3).Named("fc");
}

// It has one of each operator that takes arguments.
Layers Residual() {
  Layers layers;
  layers.Convolution(4, 1).Named("stem").Then(LayerOf("batch_norm2d {}")).Named("bn");
  layers.Then(LayerOf("gelu {}")).Named("gelu").MaxPool().Named("max");
  layers.PaddedConvolution(4, 3, 1).Named("conv");
  layers.Then(LayerOf("group_norm {num_groups: 2}")).Named("gn").Plus("max").Named("sum");
  layers.Then(LayerOf("avg_pool2d {kernel_size: 2 padding: 1}")).Named("average");
  layers.Then(LayerOf("layer_norm {}")).Named("ln").Dropout(0.25).Named("drop");
  return Head(layers);
}

class NativeGraphTest : public testing::Test {
 protected:
  static inline const Shape kShape{3, 6, 6};

  void Build(const Layers& layers, const Change& change = All({})) {
    model_ = BuildModules(layers.modules(), kShape).value();
    change(model_);
  }

  // The weights after an epoch of SGD, in place where the engine can; then the outputs.
  std::vector<float> Train(const NetworkSource& source) const {
    const StateLayout& layout = source.layout;
    FloatBuffer floats(layout.float_size());
    std::vector<int64_t> integers(layout.integer_size());
    const HostState state{floats.data(), integers.data()};
    const auto for_each_float = [&](auto visit) {
      for (size_t tensor = 0; tensor < layout.places().size(); ++tensor) {
        if (layout.places()[tensor].is_integer()) continue;
        int64_t element = 0;
        for (const int32_t offset : layout.places()[tensor].Offsets())
          visit(floats[offset], tensor, element++);
      }
    };
    const Weights start = DrawWeights(model_, 1);
    for_each_float(
        [&](float& value, size_t tensor, int64_t i) { value = start[tensor].floats[i]; });

    const std::unique_ptr<Network> network = source.make(Mode::kTrain, layout);
    ClientBatches batches(job_);
    for (batches.Start({}); batches.Next();) {
      FloatBuffer step(floats.size());
      const bool in_place = network->CanStepInPlace(std::ssize(batches.rows()));
      network->AddGradient(batches, state, -rate_, in_place ? floats.data() : step.data());
      for (size_t i = 0; i < floats.size(); ++i) floats[i] += step[i];
    }
    std::vector<float> results(store_.ClientSize(0) * 3);
    source.make(Mode::kEvaluate, layout)
        ->Predict(store_.train(), store_.ClientRows(0), state, results.data());
    for_each_float([&](float value, size_t, int64_t) { results.push_back(value); });
    results.insert(results.end(), integers.begin(), integers.end());
    return results;
  }

  void ExpectAgreement(const Layers& layers, const Change& change = All({})) {
    Build(layers, change);
    const absl::StatusOr<NetworkSource> native = NativeNetworks(job_);
    ASSERT_TRUE(native.ok()) << native.status();
    const std::vector<float> actual = Train(*native);
    const std::vector<float> expected = Train(TorchNetworks(job_));
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 2e-5) << i;
  }

  void ExpectRefusal(const std::string& reason) const {
    const absl::Status status = NativeNetworks(job_).status();
    EXPECT_TRUE(absl::IsUnimplemented(status)) << reason;
    EXPECT_THAT(status.message(), testing::HasSubstr(reason));
  }

  float rate_ = 0.25;
  TempFolder folder_;
  pb::Experiment experiment_ = ParseExperiment("client: {batch_size: 6}", "test").value();
  pb::ModelGraph model_;
  Store store_ = RandomStore(folder_, kShape, {0, 10});
  Job job_{experiment_, model_, store_};
};

TEST_F(NativeGraphTest, ArgumentsTakeTheSchemasDefaults) {
  ExpectAgreement(
      Residual(),
      All({LeaveOut("stem", {"stride", "padding", "dilation", "groups"}),
           LeaveOut("gelu", {"approximate"}), LeaveOut("max", {"stride", "padding", "ceil_mode"}),
           Set("max", "kernel_size", "integers {values: 2}"), LeaveOut("conv", {"bias"}),
           Set("conv", "padding", "integers {values: 1}"), LeaveOut("gn", {"eps"}),
           Set("sum", "alpha", "integer: 1"), LeaveOut("average", {"stride", "count_include_pad"}),
           LeaveOut("ln", {"eps"}), Set("ln", "cudnn_enable", "flag: false"),
           Set("flat", "start_dim", "integer: -3"), Set("flat", "end_dim", "integer: 3")}));
}

TEST_F(NativeGraphTest, RunsMeansOverPixelsAndPaddingByName) {
  ExpectAgreement(Residual(), All({MeanOver("[-1, 2]"), Become("conv", "aten::conv2d.padding"),
                                   Set("conv", "padding", "text: 'same'")}));
}

TEST_F(NativeGraphTest, ReluLeavesAValueAsItsOtherReadersNeedIt) {
  Layers layers;
  layers.Convolution(5, 1).Named("a").Dropout(0).Relu().Named("b").MaxPool().Named("c");
  layers.Then(LayerOf("avg_pool2d {kernel_size: 2}")).Reading("b").Plus("c").Named("d");
  layers.MaxPool().Reading("a").Plus("d").Relu().MaxPool(3);
  ExpectAgreement(Head(layers));
}

TEST_F(NativeGraphTest, TheInputMayHaveSeveralReaders) {
  Layers layers;
  layers.Dropout(0).Named("x").Relu().Named("positive").PaddedConvolution(3, 3, 1).Reading("x");
  layers.Plus("positive")
      .Named("a")
      .Sigmoid()
      .Reading("x")
      .Plus("a")
      .Flatten()
      .Linear(3)
      .Named("b");
  layers.Flatten().Reading("x").Linear(3).Plus("b");
  ExpectAgreement(layers);
}

TEST_F(NativeGraphTest, AValueMayBeAddedToItself) {
  Layers layers;
  layers.Flatten().Linear(7).Named("a").Plus("a").Relu().Linear(7).Plus("a").Linear(3);
  ExpectAgreement(layers);
}

// The first layer is wide enough for windows, which end with an epoch or with the last step.
TEST_F(NativeGraphTest, WindowsOfStepsGiveTheWeightsOfSingleSteps) {
  const TempFolder folder;
  store_ = RandomStore(folder, kShape, {0, 47});
  // At the usual rate so wide a layer oscillates, which magnifies rounding.
  rate_ = 0.02;
  Layers layers;
  layers.Flatten().Linear(197).Sigmoid().Linear(3);
  for (const char* client :
       {"batch_size: 5", "batch_size: 16, epochs: 2", "batch_size: 4, max_steps: 3",
        "batch_size: 7, epochs: 2, max_steps: 9", "batch_size: 1"}) {
    SCOPED_TRACE(client);
    experiment_ = ParseExperiment(absl::StrCat("client: {", client, "}"), "test").value();
    ExpectAgreement(layers);
  }
}

TEST_F(NativeGraphTest, RunsBlockedConvolutionsOnEverySmallImage) {
  Layers layers;
  layers.Convolution(128, 1).Named("six").PaddedConvolution(128, 3, 1).Plus("six");
  layers.PaddedConvolution(64, 3, 2).Named("three").Sigmoid().PaddedConvolution(64, 3, 1).Plus(
      "three");
  layers.PaddedConvolution(128, 1, 2)
      .PaddedConvolution(64, 3, 1)
      .PaddedConvolution(64, 3, 2)
      .PaddedConvolution(64, 3, 1);
  ExpectAgreement(Head(layers));
}

TEST_F(NativeGraphTest, RefusesWhatItWouldNotRunExactly) {
  const auto shaped = [](const std::string& output, const Shape& shape) {
    return Edit(output,
                [=](pb::Node& node) { node.mutable_shape()->Assign(shape.begin(), shape.end()); });
  };
  const auto ending_at = [](const std::string& output) {
    return [=](pb::ModelGraph& model) {
      auto& nodes = *model.mutable_eval()->mutable_nodes();
      while (nodes.rbegin()->output() != output) nodes.RemoveLast();
      model.mutable_eval()->set_output(output);
    };
  };
  const std::vector<std::pair<std::string, Change>> cases{
      {"aten::silu (gelu)", Become("gelu", "aten::silu")},
      {"`dilation` (max)", Set("max", "dilation", "integers {values: 2}")},
      {"`divisor_override` (average)", Set("average", "divisor_override", "integer: 3")},
      {"`kernel_size` (max)", Set("max", "kernel_size", "list {items {number: 'n'}}")},
      {"`num_groups` (gn)", Set("gn", "num_groups", "number: 'n'")},
      {"several results (max)",
       Edit("max", [](pb::Node& node) { node.add_more_outputs("where"); })},
      {"groups (conv)", Set("conv", "groups", "integer: 2")},
      {"uneven padding (stem)",
       All({Set("stem", "padding", "text: 'same'"),
            [](pb::ModelGraph& model) { model.mutable_state(0)->set_shape(3, 2); }})},
      {"no image (max)", shaped("gelu", {4, 36})},
      {"whole examples (flat)", LeaveOut("flat", {"start_dim"})},
      {"whole examples (flat)", Set("flat", "end_dim", "integer: 2")},
      {"pixels (global)", MeanOver("[1, 2]")},
      {"`dtype` (global)", All({MeanOver("[2, 3]"), Set("global", "dtype", "integer: 7")})},
      {"`alpha` (sum)", Set("sum", "alpha", "real: 0.5")},
      {"broadcasts (sum)", shaped("gn", {4, 1, 1})},
      {"from the input (sum)", Set("sum", "other", "real: 1")},
      {"from the input (sum)", Set("sum", "other", "tensor: 'gn.bias'")},
      {"from the input (sum)", Set("sum", "other", "tensor: 'targets'")},
      {"`weight` that is computed or does not train (conv)", Set("conv", "weight", "tensor: 'bn'")},
      {"`weight` that is computed or does not train (fc)", Set("fc", "weight", "tensor: 'flat'")},
      {"`bias` that is computed or does not train (gn)",
       Set("gn", "bias", "tensor: 'bn.running_mean'")},
      {"`bias` that broadcasts (fc)",
       [](pb::ModelGraph& model) { model.mutable_state()->rbegin()->set_shape(0, 1); }},
      {"used twice (bn.weight)", Set("gn", "weight", "tensor: 'bn.weight'")},
      {"nothing uses (fc.bias)", LeaveOut("fc", {"bias"})},
      {"bias but no weight (gn)", LeaveOut("gn", {"weight"})},
      {"part of an example (ln)", Set("ln", "normalized_shape", "integers {values: 2}")},
      {"not flat (fc)", Set("fc", "input", "tensor: 'global'")},
      {"trains on running statistics (bn)", Set("bn", "training", "flag: false")},
      {"statistics in evaluation (bn)", Set("bn", "training", "flag: true")},
      {"lacks a running statistic (bn)", LeaveOut("bn", {"running_var"})},
      {"dropout in evaluation (drop)", Set("drop", "train", "flag: true")},
      {"a counter (bn.running_var)", Set("", "self", "tensor: 'bn.running_var'")},
      {"`other`", Set("", "other", "real: 0.5")},
      {"nothing reads (fc)",
       [](pb::ModelGraph& model) { model.mutable_train()->set_output("flat"); }},
      {"not one vector", ending_at("global")},
      {"differently in evaluation", ending_at("flat")},
      {"its own loss", [](pb::ModelGraph& model) { model.mutable_train()->set_loss("fc"); }},
      {"frozen", [](pb::ModelGraph& model) { model.add_frozen(); }},
  };
  for (const auto& [reason, change] : cases) {
    Build(Residual(), change);
    ExpectRefusal(reason);
  }
}

TEST_F(NativeGraphTest, RefusesASumOfVectorsInDifferentOrders) {
  Build(Layers().Convolution(2, 5).Flatten().Named("a").Linear(8).Plus("a").Named("b").Linear(3));
  ExpectRefusal("flattened images of different shapes (b)");
}

TEST_F(NativeGraphTest, RefusesLossesThatItLacks) {
  Build(Residual());
  pb::Model& model = *experiment_.mutable_model();
  model.set_ignore_label(3);
  EXPECT_TRUE(NativeNetworks(job_).ok());
  model.set_ignore_label(0);
  ExpectRefusal("ignore_label");

  // It is no class of this model, but the data has it.
  Build(Layers().Flatten().Linear(2));
  model.set_ignore_label(2);
  ExpectRefusal("ignore_label");
  model.set_loss(pb::Model::own);
  ExpectRefusal("its own loss");
}

}  // namespace
}  // namespace fedflock
