#pragma once

#include <string>
#include <vector>

#include "coordinator/cli/prepare.h"

namespace fedflock {

// A grid of experiments, each to be run with several seeds.
struct Sweep {
  struct Run {
    // Relative to the sweep's folder. It depends only on the run's own values and seed.
    fs::path folder;
    pb::Experiment experiment;
  };
  struct Point {
    // For each of `keys`, as YAML.
    std::vector<std::string> values;
    std::vector<Run> runs;
  };

  std::vector<std::string> keys;
  std::vector<Point> points;
};

// Reads an experiment file that has a `sweep` section, and checks every experiment that it makes.
absl::StatusOr<Sweep> LoadSweep(const ExperimentSource& source);

}  // namespace fedflock
