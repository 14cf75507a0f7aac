#include "worker/engine/learners/learners.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "worker/engine/learners/vector_kernels.h"
#include "worker/flat/kernels.h"

namespace fedflock {
namespace {

using Measure = VectorKernels::Measure;

// Every scored node reads the shared test set, so up to this size it is laid out in blocks once.
constexpr int64_t kMaxTestBlockBytes = int64_t{256} << 20;

void FillBlock(const Store& store, const Table& table, absl::Span<const int32_t> rows,
               float* example, float* block) {
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    GatherRow(store, table, rows[i], example);
    for (int64_t feature = 0; feature < table.features; ++feature)
      block[feature * kBlockRows + i] = example[feature];
  }
}

// Empty where they would be too large.
FloatBuffer TestBlocks(const Store& store) {
  const absl::Span<const int32_t> rows = store.test_rows();
  const int64_t features = store.train().features;
  const int64_t size = RoundUp(std::ssize(rows), kBlockRows) * features;
  if (size * int64_t{sizeof(float)} > kMaxTestBlockBytes) return {};
  FloatBuffer blocks(size);
  FloatBuffer example(features);
  for (int64_t first = 0; first < std::ssize(rows); first += kBlockRows) {
    FillBlock(store, store.test(), rows.subspan(first, kBlockRows), example.data(),
              &blocks[first * features]);
  }
  return blocks;
}

// A learner whose state is vectors in the space of the features.
class VectorLearner : public Network {
 public:
  VectorLearner(const Job& job, std::shared_ptr<const FloatBuffer> test_blocks)
      : job_(job),
        features_(job.store.train().features),
        size_(RoundUp(features_, kLineFloats)),
        example_(size_),
        test_blocks_(std::move(test_blocks)) {}

  bool CanStepInPlace(int64_t /*rows*/) const final { return true; }

  double AddGradient(const ClientBatches& batch, HostState state, float /*scale*/,
                     float* /*target*/) final {
    const Table& table = job_.store.train();
    int64_t age = batch.ages()[0] + batch.examples_before();
    double loss = 0;
    for (const int32_t row : batch.rows()) {
      GatherRow(job_.store, table, row, example_.data());
      loss += Learn(example_.data(), table.y[row], ++age, state.floats);
    }
    return loss;
  }

  void Predict(const Table& table, absl::Span<const int32_t> rows, HostState state,
               float* outputs) final {
    const bool laid_out = rows.data() == job_.store.test_rows().data() && !test_blocks_->empty();
    if (!laid_out) block_.resize(kBlockRows * features_);
    for (int64_t first = 0; first < std::ssize(rows); first += kBlockRows) {
      const absl::Span<const int32_t> some = rows.subspan(first, kBlockRows);
      if (!laid_out) FillBlock(job_.store, table, some, example_.data(), block_.data());
      outputs = PredictBlock(laid_out ? &(*test_blocks_)[first * features_] : block_.data(),
                             std::ssize(some), state.floats, outputs);
    }
  }

 protected:
  // Takes one step, which brings the model to `age`, and returns the loss before it.
  virtual float Learn(const float* x, float label, int64_t age, float* state) const = 0;
  // Writes the outputs of a block's first `rows`, and returns their end.
  virtual float* PredictBlock(const float* block, int64_t rows, const float* state,
                              float* outputs) const = 0;

  const Job& job_;
  const VectorKernels& kernels_ = VectorKernels::ForThisCpu();
  const int64_t features_;
  // With the padding.
  const int64_t size_;

 private:
  FloatBuffer example_;
  FloatBuffer block_;
  const std::shared_ptr<const FloatBuffer> test_blocks_;
};

// Pegasos and AdaLine.
class LinearLearner final : public VectorLearner {
 public:
  using VectorLearner::VectorLearner;

 private:
  float Learn(const float* x, float label, int64_t age, float* weights) const override {
    const float y = label == positive_ ? 1 : -1;
    const float output = kernels_.Compare(Measure::kDot, weights, x, size_);
    if (name_.has_adaline()) {
      const float error = y - output;
      kernels_.Move(weights, 1, static_cast<float>(name_.adaline().lr()) * error, x, size_);
      return error * error;
    }
    const double share = 1 / static_cast<double>(age);
    const float rate = y * output < 1 ? static_cast<float>(share / name_.pegasos().lambda()) : 0;
    kernels_.Move(weights, static_cast<float>(1 - share), rate * y, x, size_);
    return std::max(1 - y * output, 0.0F);
  }

  float* PredictBlock(const float* block, int64_t rows, const float* weights,
                      float* outputs) const override {
    std::array<float, kBlockRows> dots;
    kernels_.CompareBlock(Measure::kDot, weights, block, features_, dots.data());
    return std::copy_n(dots.begin(), rows, outputs);
  }

  const pb::ZooModel& name_ = job_.experiment.model().name();
  const float positive_ = job_.model.labels(1);
};

class Kmeans final : public VectorLearner {
 public:
  using VectorLearner::VectorLearner;

 private:
  float Learn(const float* x, float /*label*/, int64_t /*age*/, float* centroids) const override {
    float* nearest = centroids;
    float least = INFINITY;
    for (float* centroid = centroids; centroid < centroids + options_.k() * size_;
         centroid += size_) {
      const float distance = kernels_.Compare(Measure::kSquaredDistance, centroid, x, size_);
      if (distance >= least) continue;
      least = distance;
      nearest = centroid;
    }
    kernels_.Move(nearest, static_cast<float>(1 - options_.alpha()),
                  static_cast<float>(options_.alpha()), x, size_);
    return least;
  }

  float* PredictBlock(const float* block, int64_t rows, const float* centroids,
                      float* outputs) const override {
    std::array<float, kBlockRows> nearest{};
    std::array<float, kBlockRows> least;
    std::array<float, kBlockRows> distances;
    least.fill(INFINITY);
    for (int64_t centroid = 0; centroid < options_.k(); ++centroid) {
      kernels_.CompareBlock(Measure::kSquaredDistance, centroids + centroid * size_, block,
                            features_, distances.data());
      for (int64_t i = 0; i < kBlockRows; ++i) {
        nearest[i] = distances[i] < least[i] ? static_cast<float>(centroid) : nearest[i];
        least[i] = std::min(least[i], distances[i]);
      }
    }
    for (int64_t i = 0; i < rows; ++i) {
      *outputs++ = nearest[i];
      *outputs++ = least[i];
    }
    return outputs;
  }

  const pb::ZooModel::Kmeans& options_ = job_.experiment.model().name().kmeans();
};

}  // namespace

NetworkSource SmallLearners(const Job& job) {
  const pb::ZooModel& name = job.experiment.model().name();
  if (name.has_matrix_factorisation()) {
    return {StateLayout(job.model), 1, 1, [&job](Mode /*mode*/, const StateLayout& layout) {
              return MakeFactorisation(job, layout);
            }};
  }
  Arrangements arrangements;
  if (name.has_kmeans()) {
    const int64_t features = job.store.train().features;
    arrangements[job.model.state(0).name()] = {{name.kmeans().k(), features},
                                               {RoundUp(features, kLineFloats), 1}};
  }
  const auto blocks = std::make_shared<const FloatBuffer>(TestBlocks(job.store));
  return {StateLayout(job.model, arrangements), 1, kBlockRows,
          [&job, &name, blocks](Mode, const StateLayout&) -> std::unique_ptr<Network> {
            if (name.has_kmeans()) return std::make_unique<Kmeans>(job, blocks);
            return std::make_unique<LinearLearner>(job, blocks);
          }};
}

}  // namespace fedflock
