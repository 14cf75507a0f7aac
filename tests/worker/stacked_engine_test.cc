#include "worker/engine/torch/stacked_engine.h"

#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/record_function.h>
#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <sstream>

#include "common/experiment/experiment.h"
#include "common/model/sequential.h"
#include "tests/temp_folder.h"
#include "tests/worker/devices.h"
#include "tests/worker/random_store.h"

namespace fedflock {
namespace {

constexpr std::string_view kExperiment = R"(
model:
  layers: [{kind: conv2d, out_channels: 3, kernel_size: 2, bias: false}, batch_norm2d, tanh,
           {kind: dropout, p: 0.25}, {kind: max_pool2d, kernel_size: 2}, flatten,
           {kind: linear, out_features: 3}]
client: {batch_size: 4, epochs: 2, optimizer: {kind: adam, lr: 0.01, eps: 0.01}})";

// Seven uneven clients, longest first, with short last batches.
class Study {
 public:
  explicit Study(const std::vector<std::string>& overrides = {})
      : experiment_(ParseExperiment(std::string(kExperiment), "test", overrides).value()),
        model_(BuildSequential(experiment_.model().layers(), kShape).value()),
        store_(RandomStore(folder_, kShape, {0, 23, 36, 45, 53, 59, 62, 63})) {}

  const Job& job() const { return job_; }

  // Each client's trained floats, then its loss and its skipped steps.
  at::Tensor Train(StackedEngine& engine, Device& device, int64_t round = 1) const {
    struct Collector : ResultSink {
      void Add(int /*thread*/, const Positions& positions, const ModelState& states) override {
        floats.index_copy_(0, positions.device, states.floats);
      }
      at::Tensor floats;
    } collector;
    collector.floats = ModelState::Zeros(engine.layout(), device.torch(), {7}).floats;
    const ModelState start = ModelState::From(DrawWeights(model_, 1), engine.layout(), device);
    const std::atomic<bool> cancelled = false;
    std::vector<Visit> visits(7);
    for (int client = 0; client < 7; ++client) visits[client] = {client, round};
    const at::Tensor figures =
        engine.Train({visits, start, 1.0 / static_cast<double>(round), cancelled}, collector)
            .value();
    return at::cat({collector.floats, figures.to(at::kFloat)}, 1).cpu();
  }

  at::Tensor Train(const MemoryPlan& plan, int lanes, Device& device) const {
    const auto engine = MakeStackedEngine(job_, plan, device);
    engine->SetLanes(lanes);
    // The second round replays what the first captured.
    Train(*engine, device, 1);
    return Train(*engine, device, 2);
  }

 private:
  static inline const Shape kShape{1, 5, 5};

  TempFolder folder_;
  pb::Experiment experiment_;
  pb::ModelGraph model_;
  Store store_;
  Job job_{experiment_, model_, store_};
};

using StackedEngineTest = DeviceTest;

TEST_P(StackedEngineTest, SlotsLanesAndPrefetchingChangeNoClient) {
  const Study study;
  Device cpu;
  const at::Tensor alone = study.Train({.clients_in_flight = 1}, 1, cpu);
  for (const int64_t slots : {2, 3, 7}) {
    for (const int lanes : {1, 2}) {
      for (const int64_t staging : {0, 1, 5000}) {
        const at::Tensor together = study.Train({slots, staging}, lanes, device());
        EXPECT_TRUE(together.allclose(alone, 1e-4, 1e-5))
            << slots << " slots, " << lanes << " lanes, " << staging;
      }
    }
  }
}

TEST_P(StackedEngineTest, TrainsAsBeforeAfterATrialAndAfterShrinking) {
  const Study study;
  const auto engine = MakeStackedEngine(study.job(), {.clients_in_flight = 6}, device());
  const at::Tensor before = study.Train(*engine, device());
  EXPECT_GT(engine->TimeTrial().value(), 0);
  EXPECT_TRUE(study.Train(*engine, device()).allclose(before, 1e-4, 1e-5));
  engine->Shrink(3);
  EXPECT_TRUE(study.Train(*engine, device()).allclose(before, 1e-4, 1e-5));
}

INSTANTIATE_ON_DEVICES(StackedEngineTest);

// What a capture would freeze: every operator that a step dispatches, with its scalars, its
// tensors' shapes, and the address of each tensor that the step did not make itself.
class Trace {
 public:
  static std::vector<std::string> Of(const std::function<void()>& step) {
    Trace trace;
    current = &trace;
    const at::CallbackHandle hook =
        at::addThreadLocalCallback(at::RecordFunctionCallback(Enter, Leave)
                                       .needsInputs(true)
                                       .needsOutputs(true)
                                       .scopes({at::RecordScope::FUNCTION}));
    step();
    at::removeCallback(hook);
    return std::move(trace.lines_);
  }

 private:
  // Autograd records its nodes too.
  static bool IsOperator(const at::RecordFunction& call) {
    return std::string_view(call.name()).starts_with("aten::");
  }

  static std::unique_ptr<at::ObserverContext> Enter(const at::RecordFunction& call) {
    if (!IsOperator(call)) return nullptr;
    std::ostringstream line;
    line << call.name();
    // What operators call inside is their own affair, but may still read a value back.
    if (current->depth_++ == 0) {
      for (const c10::IValue& input : call.inputs()) current->Describe(input, line << " ");
    }
    current->lines_.push_back(line.str());
    return nullptr;
  }

  static void Leave(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    if (!IsOperator(call)) return;
    --current->depth_;
    for (const c10::IValue& output : call.outputs()) {
      if (output.isTensor()) current->Note(output.toTensor(), /*made_here=*/true);
    }
  }

  void Describe(const c10::IValue& value, std::ostream& out) {
    if (value.isTensorList()) {
      for (const at::Tensor& tensor : value.toTensorVector()) Describe(tensor, out);
      return;
    }
    if (!value.isTensor() || !value.toTensor().defined()) {
      out << (value.isTensor() ? c10::IValue() : value);
      return;
    }
    const at::Tensor& tensor = value.toTensor();
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      out << (tensor.is_floating_point() ? *tensor.const_data_ptr<double>()
                                         : static_cast<double>(*tensor.const_data_ptr<int64_t>()));
      return;
    }
    out << tensor.sizes();
    if (!Note(tensor, /*made_here=*/false)) out << "@" << Unwrapped(tensor).const_data_ptr();
  }

  static at::Tensor Unwrapped(const at::Tensor& tensor) {
    const auto* batched = at::functorch::maybeGetBatchedImpl(tensor);
    return batched == nullptr ? tensor : batched->value();
  }

  // Returns whether the step made the tensor's storage, which is kept so that no other gets its
  // address.
  bool Note(const at::Tensor& tensor, bool made_here) {
    if (!tensor.defined()) return true;
    const c10::Storage storage = Unwrapped(tensor).storage();
    return storages_.try_emplace(storage.unsafeGetStorageImpl(), storage, made_here)
        .first->second.second;
  }

  static inline Trace* current = nullptr;
  int depth_ = 0;
  std::vector<std::string> lines_;
  std::map<const void*, std::pair<c10::Storage, bool>> storages_;
};

// A CPU whose replays check that they would have been right on a GPU.
class CheckingDevice final : public Device {
 public:
  std::unique_ptr<Lane> NewLane() override { return std::make_unique<CheckingLane>(comparisons); }

  int comparisons = 0;

 private:
  class CheckingLane final : public Lane {
   public:
    explicit CheckingLane(int& comparisons) : comparisons_(comparisons) {}
    void Run(absl::FunctionRef<void()> work) override { work(); }
    void FollowMain() override {}
    void HandBack(absl::Span<const at::Tensor> /*results*/) override {}

    std::function<void()> Capture(std::function<void()> step) override {
      return [this, step, first = std::vector<std::string>()]() mutable {
        const std::vector<std::string> trace = Trace::Of(step);
        if (first.empty()) {
          first = trace;
          EXPECT_THAT(trace, testing::Contains(testing::HasSubstr("@0x")));
          return;
        }
        ++comparisons_;
        ASSERT_EQ(trace.size(), first.size());
        for (size_t i = 0; i < trace.size(); ++i) {
          ASSERT_EQ(trace[i], first[i]);
          for (const char* reads_back :
               {"aten::item", "aten::_local_scalar_dense", "aten::nonzero", "aten::is_nonzero"}) {
            ASSERT_FALSE(trace[i].starts_with(reads_back)) << "after " << trace[i - 1];
          }
        }
      };
    }

   private:
    int& comparisons_;
  };
};

TEST(StackedStep, CanBeCaptured) {
  const std::vector<std::vector<std::string>> variants{{},
                                                       {"client.optimizer=sgd"},
                                                       {"precision=fp16"},
                                                       {"precision=bf16"},
                                                       {"federated.algorithm=fedsgd"}};
  for (const auto& overrides : variants) {
    for (const int64_t staging : {0, 1}) {
      SCOPED_TRACE(testing::PrintToString(overrides));
      CheckingDevice device;
      Study(overrides).Train({3, staging}, 1, device);
      EXPECT_GT(device.comparisons, 3);
    }
  }
}

}  // namespace
}  // namespace fedflock
