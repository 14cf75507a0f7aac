#pragma once

#include <string_view>

namespace fedflock {

std::string_view Version();
bool BuiltWithCuda();

}  // namespace fedflock
