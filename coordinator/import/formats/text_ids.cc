#include "coordinator/import/formats/text_ids.h"

#include <cmath>
#include <unordered_map>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "coordinator/import/formats/columns.h"

namespace fedflock {
namespace {

absl::StatusOr<std::vector<int32_t>> NumberNames(const std::vector<std::string>& ids) {
  std::unordered_map<std::string, std::string_view> spellings;
  for (const std::string& id : ids) {
    const std::string_view first =
        spellings.emplace(ColumnName(absl::StripSuffix(id, ".")), id).first->second;
    if (first != id) {
      return BadInput("the client ids ", Quoted(first), " and ", Quoted(id),
                      " are ambiguous. Spell them alike if they are one client, and otherwise make "
                      "them differ in more than case, spaces or a last point");
    }
  }
  return NumberClients(ids);
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> NumberTextClients(const std::vector<std::string>& ids) {
  // A double merges integers from 2^53 on, so their digits tell those apart.
  std::vector<std::pair<double, std::string_view>> numbers;
  for (const std::string& id : ids) {
    double value = 0;
    if (!absl::SimpleAtod(id, &value) || !std::isfinite(value)) return NumberNames(ids);
    numbers.emplace_back(value, std::abs(value) < 0x1p53 ? std::string_view() : id);
  }
  return NumberClients(numbers);
}

}  // namespace fedflock
