#pragma once

#include <array>
#include <string_view>

#include "common/files.h"
#include "common/status.h"
#include "coordinator/import/source.h"

namespace fedflock {

// A published data set in MNIST's four files.
struct Dataset {
  std::string_view name;
  // The folder that holds the gzipped files, with its last slash.
  std::string_view url;
  // Of the training images and labels, then the test images and labels. They are taken after
  // decompression, because distributions compress the files again.
  std::array<std::string_view, 4> sha256;
};

struct DatasetFiles {
  SourceFile train;
  SourceFile train_labels;
  SourceFile test;
  SourceFile test_labels;
};

absl::StatusOr<Dataset> FindDataset(std::string_view name);

// Looks for each file in the folder of the data set's name under $FEDFLOCK_DATASETS,
// /usr/share/datasets and `downloads`, in that order, and downloads into the last any that it
// lacks.
absl::StatusOr<DatasetFiles> FetchDataset(const Dataset& dataset, const fs::path& downloads);

}  // namespace fedflock
