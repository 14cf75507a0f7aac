#include "worker/gossip/scores.h"

#include <algorithm>
#include <cmath>

#include "common/model/auc.h"
#include "worker/engine/score.h"

namespace fedflock {
namespace {

using enum Figure;

// Of one class.
struct Counts {
  int64_t actual = 0;
  int64_t predicted = 0;
  int64_t correct = 0;
};

double Ratio(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// Means over the classes that are among the labels or the predictions.
void ScoreCounts(absl::Span<const Counts> classes, Scores& scores) {
  Counts all;
  double present = 0;
  for (const auto& [actual, predicted, correct] : classes) {
    if (actual + predicted == 0) continue;
    ++present;
    all.actual += actual;
    all.correct += correct;
    scores[kPrecision] += Ratio(correct, predicted);
    scores[kRecall] += Ratio(correct, actual);
    scores[kF1] += Ratio(2 * correct, actual + predicted);
  }
  for (const Figure figure : {kPrecision, kRecall, kF1}) scores[figure] /= present;
  scores[kAccuracy] = Ratio(all.correct, all.actual);
}

double Entropy(absl::Span<const int32_t> counts, int64_t total) {
  double entropy = 0;
  for (const int32_t count : counts) {
    if (count > 0) entropy -= Ratio(count, total) * std::log(Ratio(count, total));
  }
  return entropy;
}

}  // namespace

Scorer::Task Scorer::TaskOf(const Job& job) {
  const pb::Model& model = job.experiment.model();
  if (model.name().has_kmeans()) return Task::kClustering;
  if (model.name().has_matrix_factorisation()) return Task::kRegression;
  if (job.HasSmallLearner()) return Task::kTwoClasses;
  const int64_t outputs = job.model.output_shape(0);
  if (model.loss() == pb::Model::mse) return Task::kRegression;
  if (model.loss() == pb::Model::cross_entropy)
    return outputs == 2 ? Task::kTwoClasses : Task::kManyClasses;
  return outputs == 1 ? Task::kTwoClasses : Task::kManyTargets;
}

Scorer::Scorer(const Job& job) : job_(job), task_(TaskOf(job)), figures_{kLoss} {
  if (task_ == Task::kTwoClasses || task_ == Task::kManyClasses)
    figures_.insert(figures_.end(), {kAccuracy, kPrecision, kRecall, kF1});
  if (task_ == Task::kTwoClasses) figures_.push_back(kAuc);
  if (task_ == Task::kManyTargets) figures_.push_back(kAccuracy);
  if (task_ == Task::kRegression) figures_.push_back(kRmse);
  if (task_ == Task::kClustering && !job.model.labels().empty()) figures_.push_back(kNmi);
}

Scores Scorer::Score(absl::Span<const float> outputs, const Table& table,
                     absl::Span<const int32_t> rows) {
  Scores scores;
  scores[kLoss] = SumOfLosses(outputs, table, rows, scores) / static_cast<double>(rows.size());
  if (task_ == Task::kTwoClasses) ScoreTwoClasses(outputs, table, rows, scores);
  if (task_ == Task::kManyClasses) ScoreManyClasses(outputs, table, rows, scores);
  if (task_ == Task::kRegression) scores[kRmse] = std::sqrt(scores[kLoss]);
  if (figures_.back() == kNmi) scores[kNmi] = MutualInformation(outputs, table, rows);
  return scores;
}

// For a network it also sets the accuracy.
double Scorer::SumOfLosses(absl::Span<const float> outputs, const Table& table,
                           absl::Span<const int32_t> rows, Scores& scores) const {
  const pb::Model& model = job_.experiment.model();
  const bool factorises = model.name().has_matrix_factorisation();
  if (!job_.HasSmallLearner() || factorises) {
    const auto [loss, correct] =
        ScoreOutputs(factorises ? pb::Model::mse : model.loss(), outputs, table, rows);
    if (task_ == Task::kManyTargets) scores[kAccuracy] = correct / static_cast<double>(rows.size());
    return loss;
  }
  double sum = 0;
  if (task_ == Task::kClustering) {
    for (size_t i = 0; i < rows.size(); ++i) sum += outputs[2 * i + 1];
    return sum;
  }
  const float positive = job_.model.labels(1);
  const bool hinged = model.name().has_pegasos();
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < rows.size(); ++i) {
    const float shortfall = 1 - (table.y[rows[i]] == positive ? outputs[i] : -outputs[i]);
    sum += hinged ? std::max(shortfall, 0.0F) : shortfall * shortfall;
  }
  return sum;
}

void Scorer::ScoreTwoClasses(absl::Span<const float> outputs, const Table& table,
                             absl::Span<const int32_t> rows, Scores& scores) {
  const bool learner = job_.HasSmallLearner();
  // Labels above this are positive.
  const float label_limit = learner ? job_.model.labels(0) : 0.5F;
  for (std::vector<float>& values : by_class_) values.resize(std::max(values.size(), rows.size()));
  float* negatives = by_class_[0].data();
  float* positives = by_class_[1].data();
  for (size_t i = 0; i < rows.size(); ++i) {
    const float score = MarginOf(outputs, i, rows.size());
    const bool positive = table.y[rows[i]] > label_limit;
    *negatives = *positives = score;
    positives += positive ? 1 : 0;
    negatives += positive ? 0 : 1;
  }
  const absl::Span<float> low(by_class_[0].data(), negatives - by_class_[0].data());
  const absl::Span<float> high(by_class_[1].data(), positives - by_class_[1].data());
  const auto said_positive = [&](absl::Span<const float> values) -> int64_t {
    return std::ranges::count_if(values,
                                 [&](float score) { return learner ? score >= 0 : score > 0; });
  };
  const int64_t false_alarms = said_positive(low);
  const int64_t hits = said_positive(high);
  const int64_t alarms = false_alarms + hits;
  ScoreCounts({{std::ssize(low), std::ssize(rows) - alarms, std::ssize(low) - false_alarms},
               {std::ssize(high), alarms, hits}},
              scores);
  // gossipy gives a node with one class a half.
  scores[kAuc] = low.empty() || high.empty() ? 0.5 : AreaUnderCurve(low, high);
}

void Scorer::ScoreManyClasses(absl::Span<const float> outputs, const Table& table,
                              absl::Span<const int32_t> rows, Scores& scores) const {
  std::vector<Counts> classes(outputs.size() / rows.size());
  const float* next = outputs.data();
  for (const int32_t row : rows) {
    const auto label = static_cast<int64_t>(table.y[row]);
    const int64_t guess = std::max_element(next, next + classes.size()) - next;
    next += classes.size();
    ++classes[label].actual;
    ++classes[guess].predicted;
    classes[guess].correct += guess == label ? 1 : 0;
  }
  ScoreCounts(classes, scores);
}

// Normalised by the mean of the two entropies.
double Scorer::MutualInformation(absl::Span<const float> outputs, const Table& table,
                                 absl::Span<const int32_t> rows) const {
  const absl::Span<const float> labels = job_.model.labels();
  std::vector<int32_t> by_label(labels.size());
  std::vector<int32_t> by_cluster(job_.model.state(0).shape(0));
  std::vector<int32_t> joint(by_label.size() * by_cluster.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto cluster = static_cast<size_t>(outputs[2 * i]);
    ++joint[cluster * labels.size() +
            (std::ranges::lower_bound(labels, table.y[rows[i]]) - labels.begin())];
  }
  for (size_t cell = 0; cell < joint.size(); ++cell) {
    by_cluster[cell / labels.size()] += joint[cell];
    by_label[cell % labels.size()] += joint[cell];
  }
  const double apart = Entropy(by_label, std::ssize(rows)) + Entropy(by_cluster, std::ssize(rows));
  // One class in one cluster is a perfect match.
  return apart == 0 ? 1 : std::max(2 * (1 - Entropy(joint, std::ssize(rows)) / apart), 0.0);
}

}  // namespace fedflock
