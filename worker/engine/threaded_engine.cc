#include "worker/engine/threaded_engine.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <vector>

#include "common/model/graph.h"
#include "common/protocol.h"
#include "worker/flat/kernels.h"
#include "worker/flat/optimizer.h"
#include "worker/flat/parts.h"
#include "worker/prefetch.h"

namespace fedflock {
namespace {

// The models of a stack in host memory. A single model is row 0.
class HostStates {
 public:
  explicit HostStates(const ModelState& states)
      : first_{states.floats.data_ptr<float>(), states.integers.data_ptr<int64_t>()},
        float_stride_(states.floats.stride(0)),
        integer_stride_(states.integers.stride(0)) {}

  HostState operator[](int64_t row) const {
    return {first_.floats + row * float_stride_,
            first_.integers == nullptr ? nullptr : first_.integers + row * integer_stride_};
  }

 private:
  HostState first_;
  int64_t float_stride_;
  int64_t integer_stride_;
};

// A guess on the low side, which only decides whether a few small tasks are worth another thread.
int64_t NanosPerExample(const pb::ModelGraph& model) {
  int64_t values = ParameterCount(model) / 16;
  for (const pb::Node& node : model.train().nodes()) values += ElementCount(node.shape());
  return 10 + values;
}

// One thread's copy of the model, with all that it takes to train a client.
class Trainer {
 public:
  Trainer(const Job& job, const NetworkSource& source, absl::Span<const int32_t> part_of)
      : job_(job),
        layout_(source.layout),
        optimizer_(job.experiment.client().optimizer()),
        network_(source.make(Mode::kTrain, layout_)),
        part_of_(part_of),
        batches_(job),
        state_(ModelState::Zeros(layout_, at::kCPU, {1})),
        pointers_(HostStates(state_)[0]) {
    if (guidance_ != Job::Guidance::kNone)
      guide_ = at::zeros({1, job.GuideSize(layout_)}, at::kFloat);
  }

  // Returns the sum of the losses.
  double Train(const TrainRequest& request, int64_t position, HostState start, int thread,
               ResultSink& sink) {
    const HostState state = pointers_;
    std::copy_n(start.floats, layout_.float_size(), state.floats);
    std::copy_n(start.integers, layout_.integer_size(), state.integers);
    position_ = position;
    if (request.source != nullptr) request.source->Prepare(positions_.host, state_, guide_);
    const float pull = guidance_ == Job::Guidance::kPull ? request.guide_strength : 0;
    const float drift = guidance_ == Job::Guidance::kDrift ? request.guide_strength : 0;
    const UpdateRule& rule = optimizer_.rule();
    if (rule.moments() > 0) first_moment_.assign(layout_.parameter_size(), 0);
    if (rule.moments() > 1)
      second_moment_.assign(layout_.parameter_size(), rule.initial_second_moment);

    double loss = 0;
    for (batches_.Start(request.visits[position]); batches_.Next();) {
      if (request.cancelled) return loss;
      const StepSize<float> size = optimizer_.SizeOf(batches_.step(), request.lr_factor);
      loss += Step(state, size, pull, request.rule);
      if (drift != 0) BlendWithGuide(state, 1, -size.rate * drift, state.floats);
    }
    if (job_.ReturnsGradient()) {
      std::ranges::copy(gradient_, state.floats);
      std::ranges::fill(gradient_, 0);
    }
    sink.Add(thread, positions_, state_);
    return loss;
  }

 private:
  void BlendWithGuide(HostState state, float own_weight, float guide_weight, float* out) const {
    FlatKernels::Get().Blend(state.floats, own_weight, guide_.const_data_ptr<float>(), guide_weight,
                             out, layout_.parameter_size());
  }

  double Step(HostState state, StepSize<float> size, float pull, const GradientRule* rule) {
    if (steps_plainly_ && pull == 0 && rule == nullptr &&
        network_->CanStepInPlace(std::ssize(batches_.rows()))) {
      return network_->AddGradient(batches_, state, -size.rate, state.floats);
    }
    gradient_.resize(layout_.parameter_size());
    if (job_.ReturnsGradient()) {
      return network_->AddGradient(batches_, state, batches_.share(), gradient_.data());
    }
    if (pull != 0) BlendWithGuide(state, pull, -pull, gradient_.data());
    const double loss = network_->AddGradient(batches_, state, 1, gradient_.data());
    if (rule != nullptr) {
      const Shape row{1, layout_.parameter_size()};
      rule->Correct(HostView(gradient_.data(), row, at::kFloat),
                    HostView(state.floats, row, at::kFloat), guide_);
    }
    if (!part_of_.empty()) {
      ages_.clear();
      for (const int64_t age : batches_.ages())
        ages_.push_back(static_cast<float>(age + batches_.step()));
      FlatKernels::Get().DivideBy(ages_.data(), part_of_.data(), gradient_.data(),
                                  std::ssize(part_of_));
    }
    FlatKernels::Get().Step(optimizer_.rule(), size, gradient_.data(), state.floats,
                            first_moment_.data(), second_moment_.data(), layout_.parameter_size());
    return loss;
  }

  const Job& job_;
  const StateLayout& layout_;
  const Optimizer optimizer_;
  std::unique_ptr<Network> network_;
  const absl::Span<const int32_t> part_of_;
  const bool steps_plainly_ = job_.HasSmallLearner() || job_.StepsPlainly();
  ClientBatches batches_;
  ModelState state_;
  const Job::Guidance guidance_ = job_.guidance();
  at::Tensor guide_;
  int64_t position_ = 0;
  const Positions positions_{{&position_, 1}, HostView(&position_, {1}, at::kLong)};
  const HostState pointers_;
  // Zero between steps, and empty until a step needs it.
  FloatBuffer gradient_;
  FloatBuffer first_moment_;
  FloatBuffer second_moment_;
  std::vector<float> ages_;
};

class ThreadedEngine final : public Engine {
 public:
  ThreadedEngine(const Job& job, NetworkSource source, int64_t clients_in_flight, Device& device,
                 ThreadPool& pool)
      : job_(job),
        source_(std::move(source)),
        device_(device),
        pool_(pool),
        threads_(clients_in_flight) {
    if (job.AgedParts() > 0) part_of_ = PartOfEach(job.model, layout(), job.AgedParts());
  }

  const StateLayout& layout() const override { return source_.layout; }
  int64_t clients_in_flight() const override { return std::ssize(threads_); }
  void Shrink(int64_t clients) override { threads_ = std::vector<ThreadState>(clients); }

  absl::StatusOr<at::Tensor> Train(const TrainRequest& request, ResultSink& sink) override {
    device_.Enter(pb::Activity::TRAIN);
    const absl::Span<const Visit> visits = request.visits;
    at::Tensor figures = at::zeros({std::ssize(visits), 2}, at::kDouble);
    if (visits.empty()) return figures;
    double* losses = figures.data_ptr<double>();
    const HostStates starts(request.start);
    const auto train = [&](int thread, int64_t position) {
      if (request.cancelled) return;
      std::unique_ptr<Trainer>& trainer = threads_[thread].trainer;
      if (trainer == nullptr) trainer = std::make_unique<Trainer>(job_, source_, part_of_);
      if (job_.HasSmallLearner()) PrefetchVisits(visits.subspan(position), starts);
      losses[2 * position] =
          trainer->Train(request, position, starts[visits[position].start_row], thread, sink);
    };
    constexpr int64_t kNanosPerVisit = 150;
    const int64_t examples = visits[0].Work(job_).examples;
    RETURN_IF_ERROR(ForEach(std::ssize(visits), kNanosPerVisit + examples * example_nanos_, train));
    if (request.cancelled) return absl::CancelledError("the run was cancelled");
    return figures;
  }

  absl::StatusOr<at::Tensor> Evaluate(const ModelState& state, int64_t first,
                                      int64_t end) override {
    at::Tensor scores = at::zeros({end - first, 2}, at::kDouble);
    double* sums = scores.data_ptr<double>();
    const HostState model = HostStates(state)[0];
    RETURN_IF_ERROR(
        ForEach(end - first, kTestBatchRows * example_nanos_, [&](int thread, int64_t index) {
          const Score score =
              ScorerOf(thread).ScoreBatch(job_, job_.TestBatch(first + index), model);
          sums[2 * index] = score.loss;
          sums[2 * index + 1] = score.correct;
        }));
    return scores;
  }

  absl::StatusOr<at::Tensor> ScoreEach(const ModelState& states,
                                       absl::Span<const Query> queries) override {
    at::Tensor scores = at::zeros({std::ssize(queries), 2}, at::kDouble);
    if (queries.empty()) return scores;
    double* sums = scores.data_ptr<double>();
    const HostStates models(states);
    const auto score = [&](int thread, int64_t index) {
      const auto& [row, rows] = queries[index];
      for (size_t first = 0; first < rows.size(); first += kTestBatchRows) {
        const auto [loss, correct] = ScorerOf(thread).ScoreBatch(
            job_, {job_.store.test(), rows.subspan(first, kTestBatchRows)}, models[row]);
        sums[2 * index] += loss;
        sums[2 * index + 1] += correct;
      }
    };
    RETURN_IF_ERROR(
        ForEach(std::ssize(queries), std::ssize(queries[0].rows) * example_nanos_, score));
    return scores;
  }

  absl::Status Predict(const ModelState& states, const Table& table,
                       absl::Span<const Query> queries, OutputSink sink) override {
    if (queries.empty()) return absl::OkStatus();
    const HostStates models(states);
    const auto predict = [&](int thread, int64_t index) {
      ThreadState& own = threads_[thread];
      const Query& query = queries[index];
      own.outputs.resize(query.rows.size() * ElementCount(job_.model.output_shape()));
      ScorerOf(thread).Predict(table, query.rows, models[query.state_row], own.outputs.data());
      sink(thread, index, own.outputs);
    };
    return ForEach(std::ssize(queries), std::ssize(queries[0].rows) * example_nanos_, predict);
  }

 private:
  // Each is made by the thread that uses it, so that its memory is near, and only if it is needed.
  struct ThreadState {
    std::unique_ptr<Trainer> trainer;
    std::unique_ptr<Network> scorer;
    FloatBuffer outputs;
  };

  Network& ScorerOf(int thread) {
    std::unique_ptr<Network>& scorer = threads_[thread].scorer;
    if (scorer == nullptr) scorer = source_.make(Mode::kEvaluate, layout());
    return *scorer;
  }

  // A visit may be shorter than a miss in the cache, and it takes three to reach a client's row.
  void PrefetchVisits(absl::Span<const Visit> upcoming, const HostStates& starts) const {
    if (std::ssize(upcoming) <= 3 * kPrefetchAhead) return;
    const Store& store = job_.store;
    __builtin_prefetch(&store.client_offsets()[upcoming[3 * kPrefetchAhead].client]);
    __builtin_prefetch(store.ClientRows(upcoming[2 * kPrefetchAhead].client).data());
    const Visit& visit = upcoming[kPrefetchAhead];
    PrefetchRows(store.train(), store.ClientRows(visit.client).first(1));
    Prefetch(starts[visit.start_row].floats, layout().float_size() * int64_t{sizeof(float)});
    __builtin_prefetch(visit.ages.data());
  }

  absl::Status ForEach(int64_t count, int64_t nanos, ThreadPool::Task task) {
    return pool_.ForEachOfCost(count, nanos, task, static_cast<int>(threads_.size()));
  }

  const Job& job_;
  const NetworkSource source_;
  Device& device_;
  ThreadPool& pool_;
  const int64_t example_nanos_ = NanosPerExample(job_.model);
  // Empty unless the job has aged parts.
  std::vector<int32_t> part_of_;
  std::vector<ThreadState> threads_;
};

}  // namespace

std::unique_ptr<Engine> MakeThreadedEngine(const Job& job, NetworkSource source,
                                           int64_t clients_in_flight, Device& device,
                                           ThreadPool& pool) {
  return std::make_unique<ThreadedEngine>(job, std::move(source), clients_in_flight, device, pool);
}

}  // namespace fedflock
