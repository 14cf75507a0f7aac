#include "common/sizes.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <map>
#include <string>

#include "absl/strings/ascii.h"

namespace fedflock {

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  std::map<std::string, double> units{{"", 1}, {"b", 1}};
  double power = 0;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "b"] = std::pow(1000, ++power);
    units[prefix + "i"] = units[prefix + "ib"] = std::pow(1024, power);
  }
  double number = 0;
  const std::string_view rest(std::from_chars(text.begin(), text.end(), number).ptr, text.end());
  const double bytes = number * units[absl::AsciiStrToLower(absl::StripAsciiWhitespace(rest))];
  if (bytes >= 1 && bytes < 1e18) return std::llround(bytes);
  return BadInput("expected a size such as 8GB, found `", text, "`");
}

absl::StatusOr<int64_t> CacheLimit() {
  const std::string_view text = absl::NullSafeStringView(std::getenv("FEDFLOCK_CACHE_LIMIT"));
  return Prefixed("FEDFLOCK_CACHE_LIMIT", ParseBytes(text.empty() ? "20GB" : text));
}

}  // namespace fedflock
