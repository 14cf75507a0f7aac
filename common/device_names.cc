#include "common/device_names.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/build_info.h"

namespace fedflock {

std::string_view NoGpuReason() {
  return BuiltWithCuda()
             ? "CUDA found no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
             : "this build has no CUDA; on a machine with an NVIDIA GPU, run `make CUDA=1`";
}

absl::StatusOr<std::vector<std::string>> ResolveDevices(
    std::string_view flag, absl::FunctionRef<absl::StatusOr<int>()> count_gpus) {
  std::vector<std::string> cpu{"cpu"};
  if (flag == "cpu") return cpu;
  if (flag == "tpu") {
    return BadInput(
        "--device tpu: TPUs are not supported, since LibTorch has no C++ back end for "
        "them; expected auto, cpu or cuda");
  }
  absl::Status malformed =
      BadInput("--device: expected auto, cpu, cuda or a list such as cuda:0,2, found `", flag, "`");
  std::vector<int> indices;
  if (std::string_view list = flag; absl::ConsumePrefix(&list, "cuda:")) {
    for (const std::string_view item : absl::StrSplit(list, ',')) {
      if (!absl::SimpleAtoi(absl::StripPrefix(item, "cuda:"), &indices.emplace_back()))
        return malformed;
    }
  } else if (flag != "auto" && flag != "cuda") {
    return malformed;
  }

  ASSIGN_OR_RETURN(const int gpus, count_gpus());
  if (gpus == 0 && flag == "auto") return cpu;
  if (gpus == 0) return BadInput("--device ", flag, ": ", NoGpuReason());
  if (indices.empty()) {
    for (int index = 0; index < gpus; ++index) indices.push_back(index);
  }
  std::vector<std::string> devices;
  for (const int index : indices) {
    if (index < 0 || index >= gpus) {
      return BadInput("--device ", flag, ": expected a GPU from 0 to ", gpus - 1, ", found ",
                      index);
    }
    devices.push_back(absl::StrCat("cuda:", index));
  }
  return devices;
}

}  // namespace fedflock
