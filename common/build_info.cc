#include "common/build_info.h"

namespace fedflock {

std::string_view Version() { return FEDFLOCK_VERSION; }
bool BuiltWithCuda() { return FEDFLOCK_CUDA != 0; }

}  // namespace fedflock
