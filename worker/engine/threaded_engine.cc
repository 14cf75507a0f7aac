#include "worker/engine/threaded_engine.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <vector>

#include "worker/flat/kernels.h"
#include "worker/flat/optimizer.h"

namespace fedflock {
namespace {

HostState PointersOf(const ModelState& state) {
  return {state.floats.data_ptr<float>(), state.integers.data_ptr<int64_t>()};
}

// One thread's copy of the model, with all that it takes to train a client.
class Trainer {
 public:
  Trainer(const Job& job, const NetworkSource& source)
      : job_(job),
        layout_(source.layout),
        optimizer_(job.experiment.client().optimizer()),
        network_(source.make(Mode::kTrain, layout_)),
        batches_(job),
        state_(ModelState::Zeros(layout_, at::kCPU, {1})),
        position_(at::zeros({1}, at::kLong)) {}

  // Returns the sum of the losses.
  double Train(const TrainRequest& request, int64_t position, int thread, ResultSink& sink) {
    const HostState state = PointersOf(state_);
    const HostState start = PointersOf(request.start);
    std::copy_n(start.floats, layout_.float_size(), state.floats);
    std::copy_n(start.integers, layout_.integer_size(), state.integers);
    const UpdateRule& rule = optimizer_.rule();
    if (rule.moments() > 0) first_moment_.assign(layout_.parameter_size(), 0);
    if (rule.moments() > 1)
      second_moment_.assign(layout_.parameter_size(), rule.initial_second_moment);

    double loss = 0;
    for (batches_.Start(request.round, request.clients[position]); batches_.Next();) {
      if (request.cancelled) return loss;
      loss += Step(state, optimizer_.SizeOf(batches_.step(), request.lr_factor));
    }
    if (job_.ReturnsGradient()) {
      std::ranges::copy(gradient_, state.floats);
      std::ranges::fill(gradient_, 0);
    }
    *position_.data_ptr<int64_t>() = position;
    sink.Add(thread, position_, state_);
    return loss;
  }

 private:
  double Step(HostState state, StepSize<float> size) {
    if (!job_.ReturnsGradient() && optimizer_.IsPlain() &&
        network_->CanStepInPlace(std::ssize(batches_.rows()))) {
      return network_->AddGradient(batches_, state, -size.rate, state.floats);
    }
    gradient_.resize(layout_.parameter_size());
    if (job_.ReturnsGradient()) {
      return network_->AddGradient(batches_, state, batches_.share(), gradient_.data());
    }
    const double loss = network_->AddGradient(batches_, state, 1, gradient_.data());
    FlatKernels::Get().Step(optimizer_.rule(), size, gradient_.data(), state.floats,
                            first_moment_.data(), second_moment_.data(), layout_.parameter_size());
    return loss;
  }

  const Job& job_;
  const StateLayout& layout_;
  const Optimizer optimizer_;
  std::unique_ptr<Network> network_;
  ClientBatches batches_;
  ModelState state_;
  at::Tensor position_;
  // Zero between steps, and empty until a step needs it.
  FloatBuffer gradient_;
  FloatBuffer first_moment_;
  FloatBuffer second_moment_;
};

class ThreadedEngine final : public Engine {
 public:
  ThreadedEngine(const Job& job, NetworkSource source, int64_t clients_in_flight, Device& device,
                 ThreadPool& pool)
      : job_(job),
        source_(std::move(source)),
        device_(device),
        pool_(pool),
        threads_(clients_in_flight) {}

  const StateLayout& layout() const override { return source_.layout; }
  int64_t clients_in_flight() const override { return std::ssize(threads_); }
  void Shrink(int64_t clients) override { threads_ = std::vector<ThreadState>(clients); }

  absl::StatusOr<at::Tensor> Train(const TrainRequest& request, ResultSink& sink) override {
    device_.Enter(pb::Activity::TRAIN);
    at::Tensor figures = at::zeros({std::ssize(request.clients), 2}, at::kDouble);
    const auto train = [&](int thread, int64_t position) {
      if (request.cancelled) return;
      std::unique_ptr<Trainer>& trainer = threads_[thread].trainer;
      if (trainer == nullptr) trainer = std::make_unique<Trainer>(job_, source_);
      figures.data_ptr<double>()[2 * position] = trainer->Train(request, position, thread, sink);
    };
    RETURN_IF_ERROR(pool_.ForEach(figures.size(0), train, static_cast<int>(threads_.size())));
    if (request.cancelled) return absl::CancelledError("the run was cancelled");
    return figures;
  }

  absl::StatusOr<at::Tensor> Evaluate(const ModelState& state, int64_t first,
                                      int64_t end) override {
    at::Tensor scores = at::zeros({end - first, 2}, at::kDouble);
    const auto evaluate = [&](int thread, int64_t index) {
      std::unique_ptr<Network>& scorer = threads_[thread].scorer;
      if (scorer == nullptr) scorer = source_.make(Mode::kEvaluate, layout());
      const Score score = scorer->Evaluate(job_.TestBatch(first + index), PointersOf(state));
      scores.data_ptr<double>()[2 * index] = score.loss;
      scores.data_ptr<double>()[2 * index + 1] = score.correct;
    };
    RETURN_IF_ERROR(pool_.ForEach(end - first, evaluate, static_cast<int>(threads_.size())));
    return scores;
  }

 private:
  // Each is made by the thread that uses it, so that its memory is near, and only if it is needed.
  struct ThreadState {
    std::unique_ptr<Trainer> trainer;
    std::unique_ptr<Network> scorer;
  };

  const Job& job_;
  const NetworkSource source_;
  Device& device_;
  ThreadPool& pool_;
  std::vector<ThreadState> threads_;
};

}  // namespace

std::unique_ptr<Engine> MakeThreadedEngine(const Job& job, NetworkSource source,
                                           int64_t clients_in_flight, Device& device,
                                           ThreadPool& pool) {
  return std::make_unique<ThreadedEngine>(job, std::move(source), clients_in_flight, device, pool);
}

}  // namespace fedflock
