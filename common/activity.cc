#include "common/activity.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace fedflock {

std::string PhaseName(Phase phase) {
  return absl::AsciiStrToLower(pb::Activity::Phase_Name(phase));
}

pb::Activity::Span MakeSpan(Phase phase, absl::Time begin, absl::Time end) {
  pb::Activity::Span span;
  span.set_phase(phase);
  span.set_start_nanos(absl::ToUnixNanos(begin));
  // The wall clock can be set back.
  span.set_seconds(std::max(0.0, absl::ToDoubleSeconds(end - begin)));
  return span;
}

double SecondsIn(const pb::Activity& activity, absl::Span<const Phase> phases) {
  double seconds = 0;
  for (const pb::Activity::Span& span : activity.spans()) {
    if (std::ranges::contains(phases, span.phase())) seconds += span.seconds();
  }
  return seconds;
}

void Accumulate(const pb::Activity& activity, pb::WorkerTotals& totals) {
  totals.set_peak_memory_bytes(std::max(totals.peak_memory_bytes(), activity.memory_bytes()));
  totals.set_busy_seconds(totals.busy_seconds() + SecondsIn(activity, kBusyPhases));
  for (const pb::Activity::Span& span : activity.spans()) {
    pb::WorkerTotals::Sum& sum = (*totals.mutable_phases())[span.phase()];
    sum.set_seconds(sum.seconds() + span.seconds());
    sum.set_bytes(sum.bytes() + span.bytes());
    sum.mutable_counts()->Resize(kTransferBounds.size() + 1, 0);
    ++sum.mutable_counts()->at(std::ranges::lower_bound(kTransferBounds, span.seconds()) -
                               kTransferBounds.begin());
  }
}

}  // namespace fedflock
