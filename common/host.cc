#include "common/host.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "common/shape.h"

namespace fedflock {
namespace {

namespace fs = std::filesystem;

// This process's version 2 control group and those above it, each of which may set a limit.
std::vector<fs::path> ControlGroups(const fs::path& root) {
  std::vector<fs::path> groups{root};
  std::ifstream list("/proc/self/cgroup");
  for (std::string line; std::getline(list, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const fs::path& part : fs::path(line.substr(4))) groups.push_back(groups.back() / part);
  }
  return groups;
}

// The numbers that `file` starts with: none where it is absent or says "max".
std::vector<int64_t> Numbers(const fs::path& file) {
  std::ifstream in(file);
  return {std::istream_iterator<int64_t>(in), {}};
}

// The figure after `label` in a file such as /proc/meminfo, which counts in KiB.
int64_t LabelledBytes(const fs::path& file, std::string_view label) {
  std::ifstream in(file);
  int64_t kibibytes = 0;
  for (std::string word; in >> word;) {
    if (word == label && in >> kibibytes) break;
  }
  return kibibytes * 1024;
}

}  // namespace

int64_t FreeMemoryBytes() {
  int64_t free = std::min(LabelledBytes("/proc/meminfo", "MemAvailable:"),
                          UsableMemoryBytes() - OwnMemoryBytes());
  for (const auto& [resource, label] :
       {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    free = std::min(
        free, static_cast<int64_t>(limit.rlim_cur) - LabelledBytes("/proc/self/status", label));
  }
  return std::max<int64_t>(free, 0);
}

int64_t OwnMemoryBytes() {
  // In pages: the size, the resident part, and the part of that which maps files.
  const std::vector<int64_t> pages = Numbers("/proc/self/statm");
  return pages.size() < 3 ? 0 : (pages[1] - pages[2]) * sysconf(_SC_PAGE_SIZE);
}

std::string HostIdentity() {
  std::string identity;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> identity;
  return identity;
}

int UsableCores(const fs::path& cgroups) {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  const auto limit = [&](const std::vector<int64_t>& quota, const std::vector<int64_t>& period) {
    if (quota.empty() || period.empty() || quota.front() <= 0) return;
    cores = std::min(cores, CeilDiv(quota.front(), period.back()));
  };
  for (const fs::path& group : ControlGroups(cgroups)) {
    const std::vector<int64_t> quota_and_period = Numbers(group / "cpu.max");
    limit(quota_and_period, quota_and_period);
  }
  limit(Numbers(cgroups / "cpu/cpu.cfs_quota_us"), Numbers(cgroups / "cpu/cpu.cfs_period_us"));
  return static_cast<int>(cores);
}

int64_t UsableMemoryBytes(const fs::path& cgroups) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  const auto limit = [&](const fs::path& file) {
    for (const int64_t allowed : Numbers(file)) bytes = std::min(bytes, allowed);
  };
  for (const fs::path& group : ControlGroups(cgroups)) limit(group / "memory.max");
  limit(cgroups / "memory/memory.limit_in_bytes");
  return bytes;
}

}  // namespace fedflock
