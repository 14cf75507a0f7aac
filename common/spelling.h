#pragma once

#include <string>
#include <string_view>

#include "absl/types/span.h"

namespace fedflock {

// For a message about a name that is not one of `valid`, such as
//   "did you mean `lenet`? Expected one of: logistic, mlp, lenet".
std::string SuggestName(std::string_view found, absl::Span<const std::string> valid);

}  // namespace fedflock
