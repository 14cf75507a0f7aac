#include "worker/engine/score.h"

#include <algorithm>
#include <cmath>

namespace fedflock {
namespace {

void AddClass(absl::Span<const float> outputs, int64_t label, Score& score) {
  const float* largest = std::ranges::max_element(outputs);
  float sum = 0;
  for (const float output : outputs) sum += std::exp(output - *largest);
  score.loss += std::log(sum) + (*largest - outputs[label]);
  score.correct += largest - outputs.data() == label ? 1 : 0;
}

void AddTargets(pb::Model::Loss loss, absl::Span<const float> outputs, const float* targets,
                Score& score) {
  const double share = 1 / static_cast<double>(outputs.size());
  for (const float x : outputs) {
    const float target = *targets++;
    score.loss += share * (loss == pb::Model::mse ? (x - target) * (x - target)
                                                  : std::max(x, 0.0F) - x * target +
                                                        std::log1p(std::exp(-std::abs(x))));
    score.correct += (x > 0) == (target > 0.5F) ? share : 0;
  }
}

}  // namespace

Score ScoreOutputs(pb::Model::Loss loss, absl::Span<const float> outputs, const Table& table,
                   absl::Span<const int32_t> rows) {
  Score score;
  const size_t width = outputs.size() / rows.size();
  for (size_t i = 0; i < rows.size(); ++i) {
    const absl::Span<const float> row_outputs = outputs.subspan(i * width, width);
    if (loss == pb::Model::cross_entropy) {
      AddClass(row_outputs, static_cast<int64_t>(table.y[rows[i]]), score);
    } else {
      AddTargets(loss, row_outputs, table.Targets(rows[i]).data(), score);
    }
  }
  return score;
}

}  // namespace fedflock
