#include "coordinator/cli/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "common/figures.h"

namespace fedflock {
namespace {

constexpr absl::Duration kBarInterval = absl::Milliseconds(100);
constexpr absl::Duration kLineInterval = absl::Seconds(5);
constexpr std::string_view kClearLine = "\r\x1b[K";
// Beyond these, metrics.jsonl has the rest.
constexpr int kMaxWarnings = 20;
constexpr size_t kMaxNamedClients = 10;

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Rate(double per_second) {
  return absl::StrFormat("%.*f", per_second < 1 ? 3 : (per_second < 100 ? 1 : 0), per_second);
}

std::string WhyEmpty(const pb::RoundMetrics& round) {
  const auto dropped =
      std::ranges::find(round.counts(), "dropped_clients", &pb::RoundMetrics::Count::name);
  const bool is_private =
      std::ranges::contains(round.measures(), "epsilon", &pb::RoundMetrics::Figure::name);
  std::string_view why =
      is_private ? "no client with data was drawn" : "none of its clients has data";
  if (dropped != round.counts().end() && dropped->value() > 0)
    why = "all of its clients were dropped";
  return absl::StrCat("the round is empty, since ", why, "; the model is unchanged",
                      is_private ? " but for any central noise" : "");
}

int64_t TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 100;
}

}  // namespace

std::string DescribeStart(const pb::RunEvent::Started& started) {
  std::vector<std::string> devices;
  std::vector<int> threads;
  for (const pb::WorkerInfo& worker : started.workers()) {
    if (!std::ranges::contains(devices, worker.device())) devices.push_back(worker.device());
    threads.push_back(worker.threads());
  }
  std::string text =
      absl::StrCat(Counted(started.workers_size(), "worker"), " on ", absl::StrJoin(devices, ", "));
  if (devices.front() == "cpu") {
    const bool alike = std::ranges::min(threads) == std::ranges::max(threads);
    absl::StrAppend(
        &text, " (",
        alike ? Counted(threads.front(), "thread") : absl::StrJoin(threads, ", ") + " threads",
        alike && threads.size() > 1 ? " each)" : ")");
  }
  absl::StrAppend(&text, ", ", started.engine().name(), " engine, ", started.precision(), "\n");
  for (const std::string& note : started.engine().notes())
    absl::StrAppend(&text, "note: ", note, "\n");
  return text;
}

std::string DescribeScore(const pb::RoundMetrics& round) {
  std::vector<std::string> accuracies;
  for (const auto& [name, words] :
       {std::pair("test_accuracy", "accuracy"), {"pooled_accuracy", "clients' pooled accuracy"}}) {
    if (const double accuracy = FigureOf(round, name); !std::isnan(accuracy))
      accuracies.push_back(absl::StrFormat("%s %.2f%%", words, 100 * accuracy));
  }
  if (!accuracies.empty()) return absl::StrJoin(accuracies, ", ");
  for (const auto& [name, words] : {std::pair("test_nmi", "NMI"),
                                    {"test_loss", "test loss"},
                                    {"local_rmse", "local RMSE"},
                                    {"pooled_loss", "clients' pooled loss"}}) {
    if (const double value = FigureOf(round, name); !std::isnan(value))
      return absl::StrFormat("%s %.4g", words, value);
  }
  if (round.has_traffic() && round.clients() == 0) return "no updates";
  return absl::StrFormat("train loss %.4g", round.train_loss());
}

Progress::Progress() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (bar_is_open_) std::cerr << "\n";
}

void Progress::Start(const pb::RunEvent::Started& started) {
  rounds_ = started.rounds();
  start_ = absl::Now();
  rounds_seen_ = clients_ = 0;
  const std::string text = DescribeStart(started);
  if (std::exchange(described_, text) != text) Say(text);
}

void Progress::Update(const pb::RoundMetrics& round) {
  ++rounds_seen_;
  clients_ += round.clients();
  const bool scored = !round.figures().empty();
  if (scored) last_scored_ = round;
  for (const std::string& note : round.notes())
    Say(absl::StrCat("note: round ", round.round(), ": ", note, "\n"));
  Warn(round);
  const absl::Time now = absl::Now();
  // A watcher may have come in the middle of this round.
  if (rounds_seen_ == 1) start_ = std::min(start_, now - absl::Seconds(round.seconds()));
  const bool due = on_terminal_ ? now - last_shown_ >= kBarInterval
                                : now - last_shown_ >= kLineInterval || scored;
  if (!due && round.round() < rounds_) return;
  last_shown_ = now;

  const double seconds = absl::ToDoubleSeconds(now - start_);
  const absl::Duration left = (now - start_) / rounds_seen_ * (rounds_ - round.round());
  const std::string figures = absl::StrCat(
      Rate(static_cast<double>(rounds_seen_) / seconds), " rounds/s, ",
      Rate(static_cast<double>(clients_) / seconds), " clients/s, ",
      DescribeScore(on_terminal_ && !last_scored_.figures().empty() ? last_scored_ : round), ", ",
      absl::ToInt64Seconds(left) == 0 ? "0s"
                                      : absl::FormatDuration(absl::Trunc(left, absl::Seconds(1))),
      " left");
  if (on_terminal_) return Draw(round.round(), figures);
  std::cerr << absl::StrCat("round ", round.round(), "/", rounds_, ": ", figures, "\n");
}

void Progress::Warn(const pb::RoundMetrics& round) {
  const absl::Span<const int64_t> diverged = round.diverged_clients();
  // A gossip round may well have no updates.
  if ((diverged.empty() && (round.clients() > 0 || round.has_traffic())) ||
      ++warnings_ > kMaxWarnings)
    return;
  const std::string what =
      diverged.empty()
          ? WhyEmpty(round)
          : absl::StrCat(diverged.size() == 1 ? "client " : "clients ",
                         absl::StrJoin(diverged.subspan(0, kMaxNamedClients), ", "),
                         diverged.size() > kMaxNamedClients ? ", ..." : "",
                         " diverged (counting from 0 in the sorted order of the ids); updates that "
                         "are not finite are left out");
  Say(absl::StrCat("warning: round ", round.round(), ": ", what,
                   warnings_ == kMaxWarnings ? ". Later cases are only in metrics.jsonl" : "",
                   "\n"));
}

void Progress::Say(std::string_view lines) {
  // With nothing to say, the bar stays.
  if (bar_is_open_) std::cerr << (lines.empty() ? "\n" : kClearLine);
  std::cerr << lines;
  bar_is_open_ = false;
}

void Progress::Draw(int64_t round, const std::string& figures) {
  const int64_t columns = TerminalColumns() - 1;
  std::string line = absl::StrCat(round, "/", rounds_, ", ", figures);
  // A line that wraps could not be redrawn, so the bar takes only the room that is left.
  if (const int64_t width = std::min<int64_t>(30, columns - std::ssize(line) - 3); width > 0) {
    const int64_t done = width * round / rounds_;
    line = absl::StrCat("[", std::string(done, '#'), std::string(width - done, '-'), "] ", line);
  }
  std::cerr << absl::StrCat(kClearLine, line.substr(0, columns));
  bar_is_open_ = true;
}

}  // namespace fedflock
