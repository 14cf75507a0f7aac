#pragma once

#include "common/device_speeds.h"

namespace fedflock {

// Reads a table or JSON of devices' speeds, for a run of `clients` clients.
absl::StatusOr<SpeedTable> ReadSpeedFile(const pb::Rate::File& options, int64_t clients);

}  // namespace fedflock
