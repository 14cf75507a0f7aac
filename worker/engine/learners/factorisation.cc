#include <numeric>

#include "common/model/learners.h"
#include "worker/engine/learners/learners.h"

namespace fedflock {
namespace {

class Factorisation final : public Network {
 public:
  Factorisation(const Job& job, const StateLayout& layout)
      : job_(job),
        options_(job.experiment.model().name().matrix_factorisation()),
        rank_(options_.rank()),
        places_(layout.places()) {}

  bool CanStepInPlace(int64_t /*rows*/) const override { return true; }

  double AddGradient(const ClientBatches& batch, HostState state, float /*scale*/,
                     float* /*target*/) override {
    const Table& table = job_.store.train();
    const auto rate = static_cast<float>(options_.lr());
    const auto kept = static_cast<float>(1 - options_.lr() * options_.lambda());
    float* user = At(state, kUserFactors);
    double loss = 0;
    for (const int32_t row : batch.rows()) {
      const int64_t item = ItemOf(table, row);
      const float error = table.y[row] - Rating(state, item);
      const float step = rate * error;
      float* factors = At(state, kItemFactors) + item * rank_;
      for (int64_t i = 0; i < rank_; ++i) {
        factors[i] = kept * factors[i] + step * user[i];
        user[i] = kept * user[i] + step * factors[i];
      }
      *At(state, kUserBias) += step;
      At(state, kItemBias)[item] += step;
      At(state, kItemAges)[item] += 1;
      loss += error * error;
    }
    return loss;
  }

  void Predict(const Table& table, absl::Span<const int32_t> rows, HostState state,
               float* outputs) override {
    for (const int32_t row : rows) *outputs++ = Rating(state, ItemOf(table, row));
  }

 private:
  static int64_t ItemOf(const Table& table, int32_t row) {
    return static_cast<int64_t>(table.x.As<float>()[row]);
  }

  float* At(HostState state, FactorisationTensor tensor) const {
    return state.floats + places_[tensor].offset;
  }

  float Rating(HostState state, int64_t item) const {
    const float* user = At(state, kUserFactors);
    return std::inner_product(user, user + rank_, At(state, kItemFactors) + item * rank_,
                              *At(state, kUserBias) + At(state, kItemBias)[item]);
  }

  const Job& job_;
  const pb::ZooModel::Factorisation& options_;
  const int64_t rank_;
  const std::vector<TensorPlace>& places_;
};

}  // namespace

std::unique_ptr<Network> MakeFactorisation(const Job& job, const StateLayout& layout) {
  return std::make_unique<Factorisation>(job, layout);
}

}  // namespace fedflock
