#pragma once

#include <cstdint>
#include <filesystem>

namespace fedflock {

// What the machine, the affinity mask and the control groups under `cgroups` allow this process.
int UsableCores(const std::filesystem::path& cgroups = "/sys/fs/cgroup");
int64_t UsableMemoryBytes(const std::filesystem::path& cgroups = "/sys/fs/cgroup");

}  // namespace fedflock
