#pragma once

#include <cstdint>
#include <string>

#include "absl/time/clock.h"
#include "proto/runs.pb.h"

namespace fedflock {

// Such as "2 workers on cpu (4 threads each), native engine, fp32", then a line for each note.
std::string DescribeStart(const pb::RunEvent::Started& started);

// The most telling figure that the round has, such as "accuracy 91.20%".
std::string DescribeScore(const pb::RoundMetrics& round);

// Shows a run's progress on standard error: a bar on a terminal, and otherwise plain lines.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // At the start of the run, and each time that its workers change.
  void Start(const pb::RunEvent::Started& started);
  void Update(const pb::RoundMetrics& round);
  // Prints whole lines, if any, below the bar.
  void Say(std::string_view lines);

 private:
  void Warn(const pb::RoundMetrics& round);
  void Draw(int64_t round, const std::string& figures);

  const bool on_terminal_;
  int64_t rounds_ = 0;
  // Rates count from the latest start.
  absl::Time start_;
  int64_t rounds_seen_ = 0;
  std::string described_;
  absl::Time last_shown_ = absl::InfinitePast();
  bool bar_is_open_ = false;
  int64_t clients_ = 0;
  int warnings_ = 0;
  pb::RoundMetrics last_scored_;
};

}  // namespace fedflock
