#pragma once

#include "absl/types/span.h"

namespace fedflock {

// The chance that a positive row scores above a negative one, where a tie counts half. It is NaN
// unless there are both. It sorts its arguments, which must hold no NaN.
double AreaUnderCurve(absl::Span<float> negatives, absl::Span<float> positives);

}  // namespace fedflock
