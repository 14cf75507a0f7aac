#pragma once

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <string>
#include <vector>

#include "coordinator/import/formats/tables.h"

namespace fedflock {

MATCHER_P(IsBadInput, part, "") {
  return absl::IsInvalidArgument(arg) && arg.message().contains(part);
}

// `keys` is a `Data` in protobuf's text format. `training` makes the files a test set.
inline absl::StatusOr<Examples> ReadFiles(const std::vector<TableFile>& files,
                                          const std::string& keys = "",
                                          const Columns& training = {}) {
  pb::Data data;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(keys, &data));
  return ReadTables(
      files, {.label = data.label(), .client = data.client(), .training = training, .keys = &data});
}

inline absl::StatusOr<Examples> ReadTable(std::string_view contents, const std::string& keys = "",
                                          const Columns& training = {}) {
  return ReadFiles({{"file", contents}}, keys, training);
}

inline std::vector<float> FeaturesOf(const Examples& examples) {
  return std::visit([](const auto& x) { return std::vector<float>(x.begin(), x.end()); },
                    examples.x);
}

// Such as "1 nan > 0; 2 3 > 1" for two rows, or else the error.
inline std::string RowsOf(const absl::StatusOr<Examples>& examples) {
  if (!examples.ok()) return examples.status().ToString();
  const std::vector<float> x = FeaturesOf(*examples);
  const size_t rows = examples->shape[0];
  const auto part = [&](absl::Span<const float> values, size_t row) {
    return absl::StrJoin(values.subspan(row * values.size() / rows, values.size() / rows), " ");
  };
  std::string text;
  for (size_t row = 0; row < rows; ++row) {
    absl::StrAppend(&text, row > 0 ? "; " : "", part(x, row), " > ", part(examples->y, row));
  }
  return text;
}

}  // namespace fedflock
