#pragma once

#include <cstdint>
#include <string>

#include "absl/time/clock.h"
#include "proto/messages.pb.h"

namespace fedflock {

// Such as "2 workers on cpu (4 threads each), native engine, fp32", then a line for each note.
std::string DescribeStart(const pb::RunEvent::Started& started, const pb::Experiment& experiment);

// The most telling figure that the round has, such as "accuracy 91.20%".
std::string DescribeScore(const pb::RoundMetrics& round);

// Shows a run's progress on standard error: a bar on a terminal, and otherwise plain lines.
class Progress {
 public:
  explicit Progress(int64_t rounds);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Update(const pb::RoundMetrics& round);

 private:
  void Warn(const pb::RoundMetrics& round);
  void Say(const std::string& line);
  void Draw(int64_t round, const std::string& figures);

  const int64_t rounds_;
  const bool on_terminal_;
  const absl::Time start_ = absl::Now();
  absl::Time last_shown_ = absl::InfinitePast();
  bool bar_is_open_ = false;
  int64_t clients_ = 0;
  int warnings_ = 0;
  pb::RoundMetrics last_scored_;
};

}  // namespace fedflock
