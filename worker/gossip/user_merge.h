#pragma once

#include <optional>

#include "worker/engine/user/user_function.h"
#include "worker/gossip/model_rows.h"

namespace fedflock {

// A user's `merge`, which gives the parameters of a mix of two. Threads may call it at once.
class UserMerge {
 public:
  // Empty if the job has none.
  static std::optional<UserMerge> Of(const RowContext& context);
  UserMerge(const pb::Function& function, const RowContext& context);

  // `own` and `received` have a row for each mix. A result that is not finite gives way to `own`.
  at::Tensor Parameters(absl::Span<const RowMix> mixes, const at::Tensor& own,
                        const at::Tensor& received) const;

 private:
  Device& device_;
  const int64_t size_;
  const UserFunction function_;
};

}  // namespace fedflock
