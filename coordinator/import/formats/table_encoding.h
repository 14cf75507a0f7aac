#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/status.h"
#include "coordinator/import/formats/table_cells.h"
#include "proto/experiment.pb.h"

// Turns the cells of a column into numbers.
namespace fedflock {

// What a test table must know of a training table's column. It is empty for numbers.
struct Encoding {
  // Of the categories or classes, in the order of their numbers.
  std::vector<std::string> names;
  // Of images.
  int64_t channels = 0;
};

// The form of `Columns::learned`.
std::string EncodingsLine(const std::vector<Encoding>& encodings);
absl::StatusOr<std::vector<Encoding>> ParseEncodings(std::string_view line);

struct ColumnInput {
  // Its numbers are moved away.
  Cells& cells;
  const pb::Data& keys;
  const MissingValues& missing;
  // Whether `data.categorical` lists it.
  bool listed;
  // Whether `encoding` is the training table's. Otherwise it is filled in.
  bool test;
  Encoding& encoding;
  // The error for a fault in a row, which names the file, the line and the column.
  absl::FunctionRef<absl::Status(int64_t row, std::string_view message)> fault;
};

struct Feature {
  static constexpr int32_t kMissing = -2;

  // Of one row.
  Shape shape;
  CompactNumbers values;
  // Instead of `values`: for each row, the place of its 1 among zeros, -1 for an unknown category,
  // or `kMissing`.
  std::vector<int32_t> categories;
};

absl::StatusOr<Feature> EncodeFeature(const ColumnInput& column);
// The same number of targets for each row.
absl::StatusOr<std::vector<float>> EncodeLabels(const ColumnInput& column);

}  // namespace fedflock
