#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "common/data/store.h"
#include "common/model/learners.h"
#include "common/protocol.h"
#include "common/random.h"
#include "proto/experiment.pb.h"
#include "proto/graph.pb.h"
#include "worker/flat/layout.h"

namespace fedflock {

// What an engine trains, for a whole run. All of it must outlive the engine.
struct Job {
  const pb::Experiment& experiment;
  const pb::ModelGraph& model;
  const Store& store;
  // The values of `ModelGraph::frozen`, as safetensors.
  std::string_view frozen_weights = {};
  // As in `RunOptions`.
  bool driven = false;
  // The workers of the run.
  int ranks = 1;

  // Whether clients return their mean gradient and take no step.
  bool ReturnsGradient() const { return experiment.federated().algorithm().has_fedsgd(); }
  // Whether a step only takes a multiple of the gradient from the weights, guidance aside.
  bool StepsPlainly() const;
  bool HasSmallLearner() const { return IsSmallLearner(experiment.model()); }
  // How many parts of the model have their gradient divided by their age; 0 for none.
  int64_t AgedParts() const { return experiment.gossip().node().partitioned().parts(); }
  int64_t LargestBatch() const;

  // What a client's steps do with its guide: a vector that it is given, of the parameters' size.
  enum class Guidance : uint8_t {
    kNone,
    // The weights minus the guide are added to each gradient.
    kPull,
    // After each step, the learning rate times the guide is taken from the weights.
    kDrift,
    // A `GradientRule` reads it. It holds the client's state, and so has a size of its own.
    kRule
  };
  Guidance guidance() const;
  int64_t GuideSize(const StateLayout& layout) const;

  struct Batch {
    const Table& table;
    absl::Span<const int32_t> rows;
  };
  // Test batch number `index`. Those of validation follow the test set's.
  Batch TestBatch(int64_t index) const;
  int64_t TestSetBatches() const;
  // The rows that the torch engine scores at once: fewer than a test batch for a large model.
  int64_t TestPassRows() const;
  // Whether a training image is changed at random.
  bool Augments() const;
};

// One time that a client trains.
struct Visit {
  int64_t client = 0;
  // It keys the random draws. A gossip node counts its own updates.
  int64_t round = 0;
  // Which of the request's states it starts from.
  int64_t start_row = 0;
  // For gossip: that model's age, or the age of each of its parts.
  absl::Span<const int64_t> ages;
  // With 0, it takes as many as the experiment says.
  int64_t steps = 0;

  LocalWork Work(const Job& job) const {
    return LocalWorkOf(job.experiment, job.store.ClientSize(client), steps);
  }
};

inline constexpr int kAugmentation = -1;

// The batches of one visit. Every engine takes them from here, so all train alike.
class ClientBatches {
 public:
  explicit ClientBatches(const Job& job) : job_(job) {}

  // Moves to before the client's first batch.
  void Start(const Visit& visit);
  // False after the last batch.
  bool Next();

  // Counted from 1.
  int64_t step() const { return step_; }
  int64_t steps() const { return steps_; }
  int64_t examples_before() const { return examples_before_; }
  // At the start of the visit.
  absl::Span<const int64_t> ages() const { return visit_.ages; }
  absl::Span<const int32_t> rows() const {
    return absl::MakeSpan(order_).subspan(position_, batch_size_);
  }
  // Those of this batch and of the visit's later ones, up to the end of the epoch.
  absl::Span<const int32_t> remaining_rows() const {
    return absl::MakeSpan(order_).subspan(position_, (steps_ - step_ + 1) * batch_size_);
  }
  // This batch's part of the client's rows.
  float share() const {
    return static_cast<float>(rows().size()) / static_cast<float>(order_.size());
  }
  // The key of the dropout mask at node number `node` of the graph, or at `kAugmentation`, of the
  // images' crops and flips.
  uint64_t DropoutKey(int64_t node) const {
    return RandomStream(job_.experiment.seed(), Purpose::kDropout,
                        {visit_.round, visit_.client, step_, node})
        .Bits();
  }

 private:
  const Job& job_;
  Visit visit_;
  int64_t examples_before_ = 0;
  int64_t batch_size_ = 0;
  int64_t step_ = 0;
  int64_t steps_ = 0;
  int64_t position_ = 0;
  std::vector<int32_t> order_;
};

}  // namespace fedflock
