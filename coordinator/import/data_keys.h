#pragma once

#include "common/status.h"
#include "proto/experiment.pb.h"

namespace fedflock {

// `local_test`, or its default for what the files hold.
pb::Data::LocalTest LocalTestOf(const pb::Data& data);

// Refuses keys that contradict each other. It opens no file.
absl::Status CheckDataKeys(const pb::Data& data);

}  // namespace fedflock
