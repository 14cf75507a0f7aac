#include "common/spelling.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace fedflock {
namespace {

// More names than this would bury the message.
constexpr size_t kMaxListed = 20;
// Longer texts are no misspelt names, and would make the comparison slow.
constexpr size_t kMaxCompared = 100;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool differs = absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]);
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (differs ? 1 : 0)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

std::string SuggestName(std::string_view found, absl::Span<const std::string> valid) {
  if (valid.empty()) return "none is expected here";
  const std::string& nearest = *std::ranges::min_element(valid, {}, [&](const std::string& name) {
    return EditDistance(found.substr(0, kMaxCompared), name);
  });
  return absl::StrCat("did you mean `", nearest,
                      "`? Expected one of: ", absl::StrJoin(valid.subspan(0, kMaxListed), ", "),
                      valid.size() > kMaxListed ? ", ..." : "");
}

}  // namespace fedflock
