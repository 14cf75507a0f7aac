#include "coordinator/import/formats/speed_file.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "common/spelling.h"
#include "coordinator/import/formats/examples.h"
#include "coordinator/import/formats/records.h"

namespace fedflock {
namespace {

// JSON is parsed whole, into many times its size.
constexpr size_t kMaxJsonBytes = size_t{256} << 20;
// The bounds of the keys that give a speed directly.
constexpr double kSlowest = 1e-6;
constexpr double kFastest = 1e18;

// `values` are the mean and any deviation, in the file's unit.
absl::Status AddRow(absl::Span<const double> values, const pb::Rate::File& options,
                    SpeedTable& table) {
  for (size_t i = 0; i < values.size(); ++i) {
    const double value = values[i] * options.unit();
    if (value < (i == 0 ? kSlowest : 0) || value > kFastest) {
      return BadInput("expected a ", i == 0 ? "speed from 1e-6" : "deviation from 0",
                      " to 1e18, found ", values[i], " units of ", options.unit());
    }
    (i == 0 ? table.means : table.deviations).push_back(static_cast<float>(value));
  }
  return absl::OkStatus();
}

std::vector<std::string> WantedColumns(const pb::Rate::File& options) {
  std::vector<std::string> names;
  if (options.has_column()) names.push_back(options.column());
  if (options.has_deviation()) names.push_back(options.deviation());
  return names;
}

absl::Status AddRecord(const nlohmann::json& record, const pb::Rate::File& options,
                       SpeedTable& table) {
  if (!options.has_column()) {
    if (record.is_number()) return AddRow({record.get<double>()}, options, table);
    return BadInput("expected a number, found ", record.is_object()
                                                     ? "a record. Name its field with `column`"
                                                     : record.type_name());
  }
  if (!record.is_object())
    return BadInput("expected a record with the `column`, found a ", record.type_name());
  std::vector<double> values;
  for (const std::string& name : WantedColumns(options)) {
    if (!record.contains(name)) {
      std::vector<std::string> fields;
      for (const auto& [field, value] : record.items()) fields.push_back(field);
      return BadInput("no field ", Quoted(name), "; ", SuggestName(name, fields));
    }
    if (!record[name].is_number())
      return BadInput("expected a number in ", Quoted(name), ", found ", record[name].type_name());
    values.push_back(record[name].get<double>());
  }
  return AddRow(values, options, table);
}

absl::Status ParseJson(std::string_view text, const pb::Rate::File& options, SpeedTable& table) {
  if (text.size() > kMaxJsonBytes)
    return BadInput("expected JSON of at most 256 MiB, found ", BytesText(std::ssize(text)));
  const nlohmann::json devices = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (devices.is_discarded()) return BadInput("expected JSON, found it malformed or cut off");
  if (options.in_order() && devices.is_object())
    return BadInput("expected a list with `in_order`, found a mapping, which has no order");
  for (const auto& [key, record] : devices.items())
    RETURN_IF_ERROR(
        Prefixed(absl::StrCat("entry ", Quoted(key)), AddRecord(record, options, table)));
  return absl::OkStatus();
}

absl::Status ParseTable(const RecordText& text, const pb::Rate::File& options, SpeedTable& table) {
  std::vector<std::string> names = WantedColumns(options);
  std::vector<RecordField> fields;
  for (std::string& name : names) {
    name = BareName(name);
    fields.push_back({{name}});
  }
  ASSIGN_OR_RETURN(const RecordLayout layout, FindRecordLayout(text, fields));
  if (options.has_column() && layout.columns.empty()) {
    return BadInput("expected a header with ", Quoted(options.column()),
                    options.has_deviation() ? " and " + Quoted(options.deviation()) : "",
                    ", found none");
  }
  NumberReader numbers(layout.delimiter);
  RETURN_IF_ERROR(ForEachRecord(text, layout, [&](RecordCells cells, int64_t line) -> absl::Status {
    if (!options.has_column()) {
      // A title or a header.
      if (table.means.empty() && std::ranges::none_of(cells, [](std::string_view cell) {
            return CellValue(cell).has_value();
          }))
        return absl::OkStatus();
      if (cells.size() > 1)
        return BadInput("expected one column, found ", cells.size(),
                        ". Name that of the speeds with `column`");
    }
    std::vector<double> values;
    for (const std::string_view cell : cells) {
      ASSIGN_OR_RETURN(const double value,
                       ReadAmount(values.empty() ? "a speed" : "a deviation", cell, line, numbers));
      values.push_back(value);
    }
    return AddRow(values, options, table);
  }));
  return numbers.Finish();
}

absl::StatusOr<SpeedTable> Parse(const RecordText& text, const pb::Rate::File& options,
                                 int64_t clients) {
  SpeedTable table;
  const std::string_view body = absl::StripAsciiWhitespace(text.rows);
  const bool is_json = body.starts_with('{') || body.starts_with('[');
  RETURN_IF_ERROR(is_json ? ParseJson(body, options, table) : ParseTable(text, options, table));
  if (table.means.empty()) return BadInput("expected some speeds, found none");
  if (options.in_order() && std::ssize(table.means) < clients)
    return BadInput("expected a row for each of the ", clients, " clients with `in_order`, found ",
                    table.means.size());
  return table;
}

}  // namespace

absl::StatusOr<SpeedTable> ReadSpeedFile(const pb::Rate::File& options, int64_t clients) {
  if (options.has_deviation() && !options.has_column())
    return BadInput("expected a `column` with `deviation`, found none");
  ASSIGN_OR_RETURN(const RecordText text, ReadRecordText(options.path()));
  return Prefixed(options.path(), Parse(text, options, clients));
}

}  // namespace fedflock
