#include "coordinator/import/formats/churn_trace.h"

#include <algorithm>
#include <numeric>

#include "coordinator/import/formats/examples.h"
#include "coordinator/import/formats/records.h"

namespace fedflock {
namespace {

constexpr double kLastTick = 1e18;

const RecordField kFields[] = {
    {{"node", "nodeid", "client", "clientid", "device", "deviceid", "peer", "peerid", "id"}},
    {{"start", "starttime", "begin", "from"}},
    {{"end", "endtime", "stop", "to"}}};

struct Stretch {
  int64_t node = 0;
  int64_t start = 0;
  int64_t end = 0;

  auto operator<=>(const Stretch&) const = default;
};

absl::StatusOr<Stretch> ReadStretch(RecordCells cells, int64_t line, double ticks_per_unit,
                                    int64_t nodes, NumberReader& numbers) {
  if (cells.size() != std::size(kFields)) {
    return BadInput("expected 3 columns, or a header with `node`, `start` and `end`, found ",
                    cells.size(), " columns");
  }
  const std::optional<int64_t> node = WholeNumber(cells[0]);
  if (!node || *node >= nodes) {
    return BadInput("expected a node from 0 to ", nodes - 1, ", found ", Quoted(cells[0]),
                    CellValue(cells[1]) ? "" : ". A header must have `node`, `start` and `end`");
  }
  ASSIGN_OR_RETURN(const double start, ReadAmount("a start", cells[1], line, numbers));
  ASSIGN_OR_RETURN(const double end, ReadAmount("an end", cells[2], line, numbers));
  if (end < start) {
    return BadInput("expected an end no earlier than the start, ", Quoted(cells[1]), ", found ",
                    Quoted(cells[2]));
  }
  if (end * ticks_per_unit > kLastTick) {
    return BadInput("expected an end within ", kLastTick, " ticks, found ", Quoted(cells[2]),
                    " units of ", ticks_per_unit, " ticks");
  }
  return Stretch{*node, static_cast<int64_t>(start * ticks_per_unit),
                 static_cast<int64_t>(end * ticks_per_unit)};
}

// An empty stretch stays, since it may be the last end, where a repeated trace starts again.
ChurnTrace Unite(std::vector<Stretch> stretches, int64_t nodes) {
  std::ranges::sort(stretches);
  ChurnTrace trace{.offsets = std::vector<int64_t>(nodes + 1)};
  for (const auto [node, start, end] : stretches) {
    int64_t& count = trace.offsets[node + 1];
    if (count > 0 && start <= trace.bounds.back()) {
      trace.bounds.back() = std::max(trace.bounds.back(), end);
    } else {
      trace.bounds.insert(trace.bounds.end(), {start, end});
      ++count;
    }
  }
  std::partial_sum(trace.offsets.begin(), trace.offsets.end(), trace.offsets.begin());
  return trace;
}

absl::StatusOr<ChurnTrace> ParseTrace(const RecordText& text, double ticks_per_unit,
                                      int64_t nodes) {
  ASSIGN_OR_RETURN(const RecordLayout layout, FindRecordLayout(text, kFields));
  NumberReader numbers(layout.delimiter);
  std::vector<Stretch> stretches;
  RETURN_IF_ERROR(ForEachRecord(text, layout, [&](RecordCells cells, int64_t line) -> absl::Status {
    ASSIGN_OR_RETURN(stretches.emplace_back(),
                     ReadStretch(cells, line, ticks_per_unit, nodes, numbers));
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(numbers.Finish());
  if (std::ranges::all_of(stretches, [](const Stretch& row) { return row.start == row.end; })) {
    return BadInput("expected a node to be online for a tick or more, found ",
                    stretches.empty() ? "no rows" : "only shorter stretches. Check ticks_per_unit");
  }
  return Unite(std::move(stretches), nodes);
}

}  // namespace

absl::StatusOr<ChurnTrace> ReadChurnTrace(const fs::path& path, double ticks_per_unit,
                                          int64_t nodes) {
  ASSIGN_OR_RETURN(const RecordText text, ReadRecordText(path));
  return Prefixed(path.string(), ParseTrace(text, ticks_per_unit, nodes));
}

}  // namespace fedflock
