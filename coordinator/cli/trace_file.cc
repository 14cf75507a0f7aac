#include "coordinator/cli/trace_file.h"

#include <nlohmann/json.hpp>

#include "common/activity.h"

namespace fedflock {
namespace {

// Process 1 is the coordinator, and worker w is process w + 2.
nlohmann::json ProcessName(int process, const std::string& name) {
  return {{"ph", "M"}, {"name", "process_name"}, {"pid", process}, {"args", {{"name", name}}}};
}

}  // namespace

absl::StatusOr<TraceFile> TraceFile::Create(const fs::path& path) {
  TraceFile trace(path);
  if (!trace.out_)
    return BadInput("--profile: cannot write ", path.string(), ": ",
                    std::generic_category().message(errno));
  trace.out_ << "[" << ProcessName(1, "coordinator");
  return trace;
}

void TraceFile::Start(const pb::RunEvent::Started& started) {
  if (origin_nanos_ == 0) origin_nanos_ = started.start_nanos();
  for (int rank = 0; rank < started.workers_size(); ++rank) {
    out_ << ",\n"
         << ProcessName(rank + 2,
                        absl::StrCat("worker ", rank, " on ", started.workers(rank).device()));
  }
}

absl::Status TraceFile::AddRound(const pb::RoundMetrics& round) {
  for (int process = 0; process < round.activities_size(); ++process) {
    for (const pb::Activity::Span& span : round.activities(process).spans()) {
      // Transfers overlap the phases, so each direction has a track of its own.
      const auto* transfer = std::ranges::find(kTransfers, span.phase());
      nlohmann::json event{
          {"ph", "X"},
          {"name", PhaseName(span.phase())},
          {"pid", process + 1},
          {"tid", transfer == kTransfers.end() ? 1 : 2 + (transfer - kTransfers.begin())},
          {"ts", static_cast<double>(span.start_nanos() - origin_nanos_) / 1e3},
          {"dur", span.seconds() * 1e6},
          {"args", {{"round", round.round()}}}};
      if (transfer != kTransfers.end()) event["args"]["bytes"] = span.bytes();
      out_ << ",\n" << event;
    }
  }
  return Flush();
}

absl::Status TraceFile::Finish() {
  out_ << "]\n";
  return Flush();
}

absl::Status TraceFile::Flush() {
  if (out_.flush()) return absl::OkStatus();
  return Prefixed("--profile", CannotWrite(path_));
}

}  // namespace fedflock
