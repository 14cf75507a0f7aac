#include "worker/device/timeline.h"

namespace fedflock {

pb::Activity Timeline::Take() {
  pb::Activity activity;
  for (size_t i = 0; i + 1 < switches_.size(); ++i) {
    *activity.add_spans() =
        MakeSpan(switches_[i].phase, switches_[i].mark->Wait(), switches_[i + 1].mark->Wait());
  }
  if (!switches_.empty()) switches_.erase(switches_.begin(), switches_.end() - 1);
  for (const Transfer& transfer : transfers_) {
    pb::Activity::Span& span = *activity.add_spans() =
        MakeSpan(transfer.to_device ? pb::Activity::TO_DEVICE : pb::Activity::TO_HOST,
                 transfer.begin->Wait(), transfer.end->Wait());
    span.set_bytes(transfer.bytes);
  }
  transfers_.clear();
  return activity;
}

}  // namespace fedflock
