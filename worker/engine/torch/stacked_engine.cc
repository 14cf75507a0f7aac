#include "worker/engine/torch/stacked_engine.h"

#include <ATen/functorch/BatchedFallback.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <optional>

#include "common/model/graph.h"
#include "common/protocol.h"
#include "worker/engine/torch/client_stack.h"

namespace fedflock {
namespace {

// The schedule goes to the device in tables of about this many numbers: most rounds need one.
constexpr size_t kTableSize = size_t{1} << 22;
// Test batches scored at once, where rows do not affect each other.
constexpr int64_t kTestBatchesAtOnce = 8;

class StackedEngine final : public Engine {
 public:
  StackedEngine(const Job& job, int64_t slots, at::Device device)
      : job_(job),
        device_(device),
        layout_(job.model),
        train_data_(job.store, job.store.train(), device),
        schedule_(job, slots, DropoutNodes(job.model.train())),
        stack_(job, layout_, train_data_, slots, device),
        scorer_(job.model, job.model.eval(),
                ProductPrecision::For(job.experiment.precision(), device)) {
    // An operator without a batching rule would otherwise loop over the clients in silence.
    at::functorch::setVmapFallbackEnabled(false);
    const Store& store = job.store;
    if (store.test_rows().empty()) return;
    test_data_ = store.test().y.data() == store.train().y.data()
                     ? train_data_
                     : DeviceTable(store, store.test(), device);
    test_rows_ =
        ToDevice(store.test_rows().data(), {std::ssize(store.test_rows())}, at::kInt, device)
            .to(at::kLong);
  }

  const StateLayout& layout() const override { return layout_; }

  absl::StatusOr<at::Tensor> Train(const TrainRequest& request, ResultSink& sink) override {
    const at::Tensor losses =
        at::zeros({std::ssize(request.clients)}, at::dtype(at::kDouble).device(device_));
    schedule_.Start(request.round, request.clients, request.lr_factor);
    for (std::vector<Tick> ticks = PlanTicks(); !ticks.empty(); ticks = PlanTicks()) {
      const at::Tensor table = ToDevice(table_.data(), {std::ssize(table_)}, at::kLong, device_);
      const auto read = [&](TableRange range) { return table.narrow(0, range.begin, range.size); };
      for (const Tick& tick : ticks) {
        if (request.cancelled) return absl::CancelledError("the run was cancelled");
        if (tick.starting_slots.size > 0) stack_.Reset(read(tick.starting_slots), request.start);
        stack_.Load(read(tick.records));
        stack_.Step(tick.shape);
        if (tick.finishing_slots.size == 0) continue;
        losses.index_copy_(0, read(tick.finishing_positions),
                           stack_.Losses(read(tick.finishing_slots)));
        sink.Add(0, read(tick.finishing_positions), stack_.Results(read(tick.finishing_slots)));
      }
    }
    return losses;
  }

  absl::StatusOr<at::Tensor> Evaluate(const ModelState& state, int64_t first,
                                      int64_t end) override {
    const at::Tensor scores = at::zeros({end - first, 2}, at::dtype(at::kDouble).device(device_));
    if (!test_data_ || first == end) return scores;
    std::vector<at::Tensor> tensors;
    for (const TensorPlace& place : layout_.places()) tensors.push_back(state.View(place));
    const pb::Model::Loss loss = job_.experiment.model().loss();
    const int64_t at_once = MixesRows(job_.model.eval()) ? 1 : kTestBatchesAtOnce;
    for (int64_t batch = first; batch < end; batch += at_once) {
      const int64_t batches = std::min(at_once, end - batch);
      const at::Tensor rows =
          test_rows_.slice(0, batch * kTestBatchRows, (batch + batches) * kTestBatchRows);
      const at::Tensor outputs = scorer_.Run({test_data_->Examples(rows), tensors});
      const at::Tensor targets = test_data_->Targets(rows);
      const at::Tensor each = at::stack(
          {RowLosses(loss, outputs, targets).to(at::kDouble), RowHits(loss, outputs, targets)}, 1);
      const int64_t missing = batches * kTestBatchRows - rows.numel();
      scores.narrow(0, batch - first, batches)
          .copy_(at::constant_pad_nd(each, {0, 0, 0, missing}).view({batches, -1, 2}).sum(1));
    }
    return scores;
  }

 private:
  // Refills `table_`.
  std::vector<Tick> PlanTicks() {
    table_.clear();
    std::vector<Tick> ticks;
    while (table_.size() < kTableSize) {
      const std::optional<Tick> tick = schedule_.Next(table_);
      if (!tick) break;
      ticks.push_back(*tick);
    }
    return ticks;
  }

  const Job& job_;
  const at::Device device_;
  const StateLayout layout_;
  const DeviceTable train_data_;
  std::optional<DeviceTable> test_data_;
  at::Tensor test_rows_;
  SlotSchedule schedule_;
  std::vector<int64_t> table_;
  ClientStack stack_;
  const GraphRunner scorer_;
};

}  // namespace

std::unique_ptr<Engine> MakeStackedEngine(const Job& job, int64_t slots, at::Device device) {
  return std::make_unique<StackedEngine>(job, slots, device);
}

}  // namespace fedflock
