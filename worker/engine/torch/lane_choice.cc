#include "worker/engine/torch/lane_choice.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/files.h"
#include "common/sha256.h"

namespace fedflock {
namespace {

std::string Describe(int lanes, std::string_view grounds) {
  return absl::StrCat("convolutions run ",
                      lanes == 1 ? "as one wide stack" : absl::StrCat("on ", lanes, " streams"),
                      " (", grounds, ")");
}

}  // namespace

absl::StatusOr<LaneChoice> ChooseLanes(int64_t slots, const fs::path& folder, std::string_view key,
                                       absl::FunctionRef<absl::StatusOr<double>(int lanes)> time) {
  std::set<int> candidates;
  for (const int64_t lanes : {1, 4, 16})
    candidates.insert(static_cast<int>(std::min(lanes, slots)));
  const fs::path file = folder / Sha256Hex(absl::StrCat(slots, ",", key));
  if (int kept = 0; std::ifstream(file) >> kept && candidates.contains(kept)) {
    return LaneChoice{kept, Describe(kept, "measured in an earlier run")};
  }

  int best = 1;
  double best_seconds = INFINITY;
  std::vector<std::string> trials;
  for (const int lanes : candidates) {
    const absl::StatusOr<double> seconds = time(lanes);
    if (absl::IsResourceExhausted(seconds.status())) continue;
    RETURN_IF_ERROR(seconds.status());
    trials.push_back(absl::StrFormat("%d: %.3g ms", lanes, *seconds * 1e3));
    if (*seconds >= best_seconds) continue;
    best = lanes;
    best_seconds = *seconds;
  }
  if (trials.empty()) return LaneChoice{1, Describe(1, "no trial fitted in memory")};
  RETURN_IF_ERROR(MakeFolder(folder));
  RETURN_IF_ERROR(WriteFileAtomically(file, absl::StrCat(best, "\n")));
  return LaneChoice{best, Describe(best, "a trial by streams took " + absl::StrJoin(trials, ", "))};
}

}  // namespace fedflock
