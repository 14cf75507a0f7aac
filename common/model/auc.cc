#include "common/model/auc.h"

#include <hwy/contrib/sort/vqsort.h>

#include <cmath>
#include <cstdint>
#include <functional>

namespace fedflock {
namespace {

// The pairs of one of `low` and one of `high` that `before` puts in that order. Both ascend.
template <typename Before>
int64_t CountPairs(absl::Span<const float> low, absl::Span<const float> high, Before before,
                   bool& any_tie) {
  int64_t pairs = 0;
  size_t passed = 0;
  size_t next = 0;
  // With no branch on the values, which no predictor could guess.
  while (passed < low.size() && next < high.size()) {
    const size_t pass = before(low[passed], high[next]) ? 1 : 0;
    any_tie |= low[passed] == high[next];
    pairs += static_cast<int64_t>(passed * (1 - pass));
    passed += pass;
    next += 1 - pass;
  }
  return pairs + static_cast<int64_t>(passed * (high.size() - next));
}

}  // namespace

double AreaUnderCurve(absl::Span<float> negatives, absl::Span<float> positives) {
  if (negatives.empty() || positives.empty()) return NAN;
  for (const absl::Span<float> values : {negatives, positives})
    hwy::VQSort(values.data(), values.size(), hwy::SortAscending());
  bool any_tie = false;
  const int64_t wins = CountPairs(negatives, positives, std::less(), any_tie);
  const int64_t wins_and_ties =
      any_tie ? CountPairs(negatives, positives, std::less_equal(), any_tie) : wins;
  return static_cast<double>(wins + wins_and_ties) /
         static_cast<double>(2 * negatives.size() * positives.size());
}

}  // namespace fedflock
