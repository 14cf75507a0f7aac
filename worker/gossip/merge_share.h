#pragma once

#include "proto/gossip.pb.h"

namespace fedflock {

// The weight of the received model in a merge of two, by their ages.
class MergeShare {
 public:
  explicit MergeShare(const pb::Merge& merge)
      : by_age_(merge.has_age_weighted() || merge.has_limited()),
        max_gap_(merge.has_limited() ? merge.limited().max_age_gap() : INT64_MAX) {}

  template <typename Real>
  Real Of(Real own_age, Real received_age) const {
    const auto gap = static_cast<Real>(max_gap_);
    const Real total = own_age + received_age;
    Real share = by_age_ && total > 0 ? received_age / total : Real{0.5};
    share = own_age - received_age > gap ? 0 : share;
    return received_age - own_age > gap ? 1 : share;
  }

 private:
  bool by_age_;
  int64_t max_gap_;
};

}  // namespace fedflock
