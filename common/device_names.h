#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/status.h"

namespace fedflock {

// The devices, such as "cpu" or "cuda:1", that the value of `--device` stands for. `count_gpus` is
// called only where the answer matters.
absl::StatusOr<std::vector<std::string>> ResolveDevices(
    std::string_view flag, absl::FunctionRef<absl::StatusOr<int>()> count_gpus);

// Why there is no GPU to use.
std::string_view NoGpuReason();

}  // namespace fedflock
