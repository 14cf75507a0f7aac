#pragma once

#include <string_view>

#include "common/status.h"
#include "proto/graph.pb.h"

namespace fedflock {

// Reads what `fedflock.export_method` wrote: a zip archive of method.json, which lists the state
// and the functions, and of each function as `torch.export.save` writes it.
absl::StatusOr<pb::UserMethod> ParseMethodFile(std::string_view bytes);

}  // namespace fedflock
