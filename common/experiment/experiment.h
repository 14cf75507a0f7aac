#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "common/experiment/schema.h"
#include "common/status.h"
#include "proto/experiment.pb.h"

namespace fedflock {

inline constexpr double kDefaultClientLr = 0.1;

// Reads an experiment file and applies `overrides` ("key.path=value"). The result has absolute
// paths, and every default that does not depend on the data.
absl::StatusOr<pb::Experiment> LoadExperiment(const std::filesystem::path& file,
                                              absl::Span<const std::string> overrides = {});

// The same from text. `file` names it in errors, and paths are relative to it.
absl::StatusOr<pb::Experiment> ParseExperiment(const std::string& yaml,
                                               const std::filesystem::path& file,
                                               absl::Span<const std::string> overrides = {});

// The two halves of `LoadExperiment`.
absl::StatusOr<Setting> LoadSettings(const std::filesystem::path& file,
                                     absl::Span<const std::string> overrides);
absl::StatusOr<pb::Experiment> ExperimentFrom(const Setting& root,
                                              const std::filesystem::path& file);

// The factor on a learning rate in `round`, counted from 1.
double ScheduleFactor(const pb::Schedule& schedule, int64_t round);

}  // namespace fedflock
