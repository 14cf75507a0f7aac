#include "worker/engine/job.h"

#include <bit>

#include "common/experiment/schema.h"
#include "common/model/graph.h"
#include "common/user_method.h"
#include "worker/flat/optimizer.h"

namespace fedflock {

bool Job::StepsPlainly() const {
  return !ReturnsGradient() && AgedParts() == 0 &&
         Optimizer(experiment.client().optimizer()).IsPlain();
}

int64_t Job::LargestBatch() const {
  const int64_t size = experiment.client().batch_size();
  return std::clamp<int64_t>(store.largest_client(), 1, size == kWord ? INT64_MAX : size);
}

Job::Guidance Job::guidance() const {
  const pb::Algorithm& algorithm = experiment.federated().algorithm();
  if (HasFunction(model.method(), "correct")) return Guidance::kRule;
  if (algorithm.has_scaffold()) return Guidance::kDrift;
  return algorithm.has_fedprox() || algorithm.has_ditto() ? Guidance::kPull : Guidance::kNone;
}

int64_t Job::GuideSize(const StateLayout& layout) const {
  if (guidance() != Guidance::kRule) return layout.parameter_size();
  int64_t size = 0;
  for (const pb::UserMethod::State& state : model.method().state()) {
    if (state.kind() == pb::UserMethod::State::client &&
        Reads(FindFunction(model.method(), "correct"), state.name()))
      size += state.is_vector() ? layout.parameter_size()
                                : RoundUp(ElementCount(state.shape()), kLineFloats);
  }
  return size;
}

int64_t Job::TestSetBatches() const {
  return CeilDiv(std::ssize(store.test_rows()), kTestBatchRows);
}

Job::Batch Job::TestBatch(int64_t index) const {
  if (index < TestSetBatches())
    return {store.test(), store.test_rows().subspan(index * kTestBatchRows, kTestBatchRows)};
  return {store.train(), store.validation_rows().subspan(
                             (index - TestSetBatches()) * kTestBatchRows, kTestBatchRows)};
}

int64_t Job::TestPassRows() const {
  constexpr int64_t kMaxPassValues = int64_t{64} << 20;
  if (MixesRows(model.eval())) return kTestBatchRows;
  int64_t values = 1;
  for (const pb::Node& node : model.eval().nodes()) values += ElementCount(node.shape());
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(kMaxPassValues / values, 1, kTestBatchRows));
}

bool Job::Augments() const {
  const pb::Images& images = experiment.data().images();
  return images.flip() || images.padding() > 0 || !images.crop().empty();
}

void ClientBatches::Start(const Visit& visit) {
  visit_ = visit;
  examples_before_ = 0;
  const absl::Span<const int32_t> rows = job_.store.ClientRows(visit.client);
  order_.assign(rows.begin(), rows.end());
  batch_size_ = job_.LargestBatch();
  step_ = 0;
  steps_ = visit.Work(job_).steps;
  position_ = std::ssize(rows);
}

bool ClientBatches::Next() {
  if (step_ == steps_) return false;
  ++step_;
  examples_before_ += std::ssize(rows());
  position_ += batch_size_;
  if (position_ < std::ssize(order_)) return true;
  position_ = 0;
  if (job_.experiment.client().shuffle()) {
    RandomStream(job_.experiment.seed(), Purpose::kShuffle, {visit_.round, visit_.client, step_})
        .Shuffle(absl::MakeSpan(order_));
  }
  return true;
}

}  // namespace fedflock
