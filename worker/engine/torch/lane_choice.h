#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/status.h"

namespace fedflock {

struct LaneChoice {
  int lanes = 1;
  // For the user: what was chosen, and on what grounds.
  std::string note;
};

// Chooses between one wide stack of `slots` clients and several narrower ones on their own streams:
// grouped convolutions win on some shapes and lose on others. `time` gives the seconds of a trial.
// The choice is kept in `folder` under `key`, which names all that it depends on.
absl::StatusOr<LaneChoice> ChooseLanes(int64_t slots, const std::filesystem::path& folder,
                                       std::string_view key,
                                       absl::FunctionRef<absl::StatusOr<double>(int lanes)> time);

}  // namespace fedflock
