#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "worker/engine/job.h"

namespace fedflock {

enum class Figure : uint8_t { kLoss, kAccuracy, kPrecision, kRecall, kF1, kAuc, kRmse, kNmi };
inline constexpr std::array<std::string_view, 8> kFigureNames{
    "loss", "accuracy", "precision", "recall", "f1", "auc", "rmse", "nmi"};

// Those that do not apply are 0.
class Scores {
 public:
  double& operator[](Figure figure) { return values_[static_cast<size_t>(figure)]; }
  double operator[](Figure figure) const { return values_[static_cast<size_t>(figure)]; }

 private:
  std::array<double, kFigureNames.size()> values_{};
};

// Judges one model's outputs. For one thread.
class Scorer {
 public:
  explicit Scorer(const Job& job);

  // Those that apply to the job's model.
  absl::Span<const Figure> figures() const { return figures_; }

  // `outputs` are those for each of `rows` in turn.
  Scores Score(absl::Span<const float> outputs, const Table& table, absl::Span<const int32_t> rows);

 private:
  enum class Task : uint8_t { kTwoClasses, kManyClasses, kManyTargets, kRegression, kClustering };

  static Task TaskOf(const Job& job);
  double SumOfLosses(absl::Span<const float> outputs, const Table& table,
                     absl::Span<const int32_t> rows, Scores& scores) const;
  void ScoreTwoClasses(absl::Span<const float> outputs, const Table& table,
                       absl::Span<const int32_t> rows, Scores& scores);
  void ScoreManyClasses(absl::Span<const float> outputs, const Table& table,
                        absl::Span<const int32_t> rows, Scores& scores) const;
  double MutualInformation(absl::Span<const float> outputs, const Table& table,
                           absl::Span<const int32_t> rows) const;

  const Job& job_;
  const Task task_;
  std::vector<Figure> figures_;
  // The scores of the rows of each of two classes. Kept for their memory.
  std::array<std::vector<float>, 2> by_class_;
};

}  // namespace fedflock
