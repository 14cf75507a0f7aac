#include "worker/engine/torch/stacked_engine.h"

#include <ATen/functorch/BatchedFallback.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <optional>

#include "common/model/graph.h"
#include "common/protocol.h"
#include "worker/engine/torch/objective.h"
#include "worker/engine/torch/stack_lane.h"

namespace fedflock {
namespace {

// The most test batches that are scored at once, where rows do not affect each other.
constexpr int64_t kTestBatchesAtOnce = 16;

class NoSink final : public ResultSink {
  void Add(int /*thread*/, const Positions& /*positions*/, const ModelState& /*states*/) override {}
};

class Stacked final : public StackedEngine {
 public:
  Stacked(const Job& job, const MemoryPlan& plan, Device& device, std::optional<FusedGraph> fused)
      : job_(job),
        device_(device),
        fused_(std::move(fused)),
        layout_(job.model, fused_ ? fused_->arrangements : Arrangements{}),
        frozen_(LoadFrozen(job, device)),
        scorer_(job, job.model.eval(), frozen_, device.torch()),
        slots_(plan.clients_in_flight),
        staging_bytes_(plan.staging_bytes) {
    // A user's operator without a batching rule loops over the clients, and LibTorch warns of it.
    at::functorch::setVmapFallbackEnabled(job.experiment.model().has_file() ||
                                          job.experiment.has_method());
    const Store& store = job.store;
    if (staging_bytes_ == 0) train_data_.emplace(job, store.train(), 0, device);
    if (store.test_rows().empty()) return;
    if (train_data_ && store.tests_on_training_table()) {
      test_data_ = train_data_;
    } else {
      test_data_.emplace(job, store.test(), train_data_ ? 0 : TestBatchesAtOnce() * kTestBatchRows,
                         device);
    }
  }

  const StateLayout& layout() const override { return layout_; }
  int64_t clients_in_flight() const override { return slots_; }

  void Shrink(int64_t clients) override {
    slots_ = clients;
    lanes_.clear();
  }

  void SetLanes(int lanes) override {
    lane_count_ = lanes;
    lanes_.clear();
  }

  absl::StatusOr<at::Tensor> Train(const TrainRequest& request, ResultSink& sink) override {
    return TrainFor(request, sink, INT64_MAX);
  }

  absl::StatusOr<double> TimeTrial() override {
    constexpr int64_t kTrialSteps = 4;
    int64_t largest = 0;
    while (job_.store.ClientSize(largest) < job_.store.largest_client()) ++largest;
    const std::vector<int64_t> ages(job_.AgedParts());
    const std::vector visits(slots_, Visit{.client = largest, .ages = ages});
    const ModelState start = ModelState::Zeros(layout_, device_.torch());
    const std::atomic<bool> cancelled = false;
    NoSink sink;
    absl::Duration best = absl::InfiniteDuration();
    // The first try captures the steps.
    for (int tries = 0; tries < 3; ++tries) {
      const absl::Time begin = device_.Now()->Wait();
      RETURN_IF_ERROR(TrainFor({visits, start, 0, cancelled}, sink, kTrialSteps).status());
      best = std::min(best, device_.Now()->Wait() - begin);
    }
    return absl::ToDoubleSeconds(best);
  }

  absl::StatusOr<at::Tensor> Evaluate(const ModelState& state, int64_t first,
                                      int64_t end) override {
    at::Tensor scores = at::zeros({end - first, 2}, at::dtype(at::kDouble).device(device_.torch()));
    const std::vector<at::Tensor> tensors = TensorsOf(state);
    for (int64_t batch = first, batches = 0; batch < end; batch += batches) {
      const auto& [table, first_rows] = job_.TestBatch(batch);
      const int64_t set_end =
          batch < job_.TestSetBatches() ? std::min(end, job_.TestSetBatches()) : end;
      batches = std::min(TestBatchesAtOnce(), set_end - batch);
      // A set's batches follow each other in memory.
      const absl::Span<const int32_t> rows(
          first_rows.data(), job_.TestBatch(batch + batches - 1).rows.end() - first_rows.data());
      const at::Tensor each = ScoreRows(table, rows, tensors);
      const int64_t missing = batches * kTestBatchRows - std::ssize(rows);
      scores.narrow(0, batch - first, batches)
          .copy_(at::constant_pad_nd(each, {0, 0, 0, missing}).view({batches, -1, 2}).sum(1));
    }
    return scores;
  }

  absl::StatusOr<at::Tensor> ScoreEach(const ModelState& states,
                                       absl::Span<const Query> queries) override {
    at::Tensor scores = states.floats.new_zeros({std::ssize(queries), 2}, at::kDouble);
    for (int64_t index = 0; index < std::ssize(queries); ++index) {
      const auto& [row, rows] = queries[index];
      scores[index].copy_(
          ScoreRows(job_.store.test(), rows, TensorsOf({states.floats[row], states.integers[row]}))
              .sum(0));
    }
    return scores;
  }

  absl::Status Predict(const ModelState& states, const Table& table,
                       absl::Span<const Query> queries, OutputSink sink) override {
    // The host takes one query's outputs while the device computes the next.
    PendingCopy earlier;
    for (int64_t index = 0; index <= std::ssize(queries); ++index) {
      PendingCopy current;
      if (index < std::ssize(queries)) {
        const auto& [row, rows] = queries[index];
        const std::vector<at::Tensor> tensors =
            TensorsOf({states.floats[row], states.integers[row]});
        current = device_.Download(InPasses(
            table, rows, tensors,
            [](const GraphOutputs& outputs, const at::Tensor&) { return outputs.prediction; }));
      }
      if (index > 0) {
        const at::Tensor& outputs = earlier.Wait();
        sink(0, index - 1, {outputs.const_data_ptr<float>(), static_cast<size_t>(outputs.numel())});
      }
      earlier = std::move(current);
    }
    return absl::OkStatus();
  }

 private:
  std::vector<at::Tensor> TensorsOf(const ModelState& state) const {
    std::vector<at::Tensor> tensors;
    for (const pb::StateTensor& tensor : job_.model.state()) {
      tensors.push_back(
          state.View(layout_.places()[tensors.size()])
              .reshape({tensor.shape().data(), static_cast<size_t>(tensor.shape_size())}));
    }
    return tensors;
  }

  at::Tensor ScoreRows(const Table& table, absl::Span<const int32_t> rows,
                       absl::Span<const at::Tensor> state) {
    return InPasses(table, rows, state,
                    [&](const GraphOutputs& outputs, const at::Tensor& targets) {
                      return RowScores(job_.experiment.model(), outputs, targets);
                    });
  }

  // Runs the evaluation graph on `rows`, and joins what `keep` makes of each pass.
  template <typename Keep>
  at::Tensor InPasses(const Table& table, absl::Span<const int32_t> rows,
                      absl::Span<const at::Tensor> state, Keep keep) {
    const int64_t at_once = TestBatchesAtOnce() * test_pass_rows_;
    const bool training = &table == &job_.store.train();
    std::optional<DeviceTable>& data = !training     ? test_data_
                                       : train_data_ ? train_data_
                                                     : scored_training_data_;
    if (!data) data.emplace(job_, table, kTestBatchesAtOnce * kTestBatchRows, device_);
    std::vector<at::Tensor> kept;
    for (int64_t first = 0; first < std::ssize(rows); first += at_once) {
      std::vector<int64_t> numbers(rows.subspan(first, at_once).size());
      data->Admit(rows.subspan(first, at_once), numbers.data());
      data->Flush();
      const at::Tensor places = UploadAll(numbers, device_);
      const at::Tensor targets = data->Targets(places);
      kept.push_back(keep(scorer_.Run({data->Examples(places), targets, state}), targets));
    }
    return at::cat(kept);
  }

  // About as many rows as train at once, for which the plan has memory.
  int64_t TestBatchesAtOnce() const {
    const pb::Graph& graph = job_.model.eval();
    if (MixesRows(graph) || graph.needs_true_size() || test_pass_rows_ < kTestBatchRows) return 1;
    return std::clamp<int64_t>(slots_ * job_.LargestBatch() / kTestBatchRows, 1,
                               kTestBatchesAtOnce);
  }

  void MakeLanes() {
    const int64_t count = std::min<int64_t>(lane_count_, slots_);
    const Table& table = job_.store.train();
    std::vector<std::unique_ptr<StackLane>> lanes;
    for (int64_t lane = 0; lane < count; ++lane) {
      const int64_t slots = (slots_ + count - 1 - lane) / count;
      // A window's memory is there twice while the next one is on its way.
      const int64_t window = std::max(slots * job_.LargestBatch(),
                                      staging_bytes_ / 2 / count / (table.bytes() / table.rows));
      lanes.push_back(std::make_unique<StackLane>(
          StackedModel{job_, layout_, frozen_, fused_ ? &*fused_ : nullptr},
          train_data_ ? *train_data_ : DeviceTable(job_, table, window, device_), slots, device_));
    }
    lanes_ = std::move(lanes);
  }

  // Stops early after `max_steps`, for a trial.
  absl::StatusOr<at::Tensor> TrainFor(const TrainRequest& request, ResultSink& sink,
                                      int64_t max_steps) {
    if (lanes_.empty()) MakeLanes();
    at::Tensor figures =
        at::zeros({std::ssize(request.visits), 2}, at::dtype(at::kDouble).device(device_.torch()));
    std::vector<std::vector<int64_t>> positions(lanes_.size());
    for (int64_t i = 0; i < std::ssize(request.visits); ++i)
      positions[i % lanes_.size()].push_back(i);
    for (size_t lane = 0; lane < lanes_.size(); ++lane)
      lanes_[lane]->Start(request, positions[lane]);
    // Lanes take turns, so that all their queues fill together.
    const auto any_lane = [&](auto advance) {
      return std::ranges::count_if(lanes_, [&](const auto& lane) { return advance(*lane); }) > 0;
    };
    int64_t steps = 0;
    while (steps < max_steps && any_lane([](StackLane& lane) { return lane.PlanWindow(); })) {
      device_.Enter(pb::Activity::TRAIN);
      while (steps < max_steps &&
             any_lane([&](StackLane& lane) { return lane.RunTick(sink, figures); })) {
        if (request.cancelled) return absl::CancelledError("the run was cancelled");
        ++steps;
      }
    }
    for (const auto& lane : lanes_) lane->Finish();
    return figures;
  }

  const Job& job_;
  Device& device_;
  const std::optional<FusedGraph> fused_;
  const StateLayout layout_;
  const FrozenTensors frozen_;
  const GraphRunner scorer_;
  const int64_t test_pass_rows_ = job_.TestPassRows();
  int64_t slots_;
  const int64_t staging_bytes_;
  int lane_count_ = 1;
  // Empty where each lane has a window instead.
  std::optional<DeviceTable> train_data_;
  std::optional<DeviceTable> test_data_;
  // A window for scoring training rows, where they are not all on the device.
  std::optional<DeviceTable> scored_training_data_;
  // Made when first needed.
  std::vector<std::unique_ptr<StackLane>> lanes_;
};

}  // namespace

std::unique_ptr<StackedEngine> MakeStackedEngine(const Job& job, const MemoryPlan& plan,
                                                 Device& device, std::optional<FusedGraph> fused) {
  return std::make_unique<Stacked>(job, plan, device, std::move(fused));
}

}  // namespace fedflock
