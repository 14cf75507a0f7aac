#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace fedflock {

// What the machine, the affinity mask and the control groups under `cgroups` allow this process.
int UsableCores(const std::filesystem::path& cgroups = "/sys/fs/cgroup");
int64_t UsableMemoryBytes(const std::filesystem::path& cgroups = "/sys/fs/cgroup");

// What this process could still get: the least of what the machine, its control groups and its own
// resource limits leave.
int64_t FreeMemoryBytes();
// Its resident memory, apart from mapped files.
int64_t OwnMemoryBytes();

// Equal for processes on one machine.
std::string HostIdentity();

}  // namespace fedflock
