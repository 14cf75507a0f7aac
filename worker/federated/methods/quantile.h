#pragma once

#include <algorithm>
#include <cmath>

#include "worker/federated/method.h"

// Following a quantile of the updates' norms from round to round.
namespace fedflock {

// Of the accepted clients of all workers.
struct NormCounts {
  double all = 0;
  double above = 0;

  static absl::StatusOr<NormCounts> Of(const std::vector<bool>& above, const Round& round,
                                       const MethodContext& context) {
    const std::vector<int64_t> own{std::ranges::count(round.rejected, false),
                                   round.CountAccepted(above)};
    ASSIGN_OR_RETURN(const std::vector<int64_t> total,
                     SumAll(context.collective, context.device, own));
    return NormCounts{static_cast<double>(total[0]), static_cast<double>(total[1])};
  }

  double share_within() const { return 1 - above / all; }
};

// The next estimate, after `share_within` of the norms were at most `estimate`.
inline float TrackQuantile(float estimate, double share_within, double quantile, double rate) {
  return static_cast<float>(
      std::clamp(estimate * std::exp(-rate * (share_within - quantile)), 1e-20, 1e20));
}

}  // namespace fedflock
