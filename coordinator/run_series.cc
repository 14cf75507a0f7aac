#include "coordinator/run_series.h"

#include "absl/strings/str_cat.h"

namespace fedflock {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

constexpr size_t kMaxNameBytes = 64;

// Each name follows "fedflock_run_". Those that end in "_total" are counters.
constexpr std::pair<std::string_view, std::string_view> kHelp[] = {
    {"active", "1 until the run ends."},
    {"round", "The last round that is done."},
    {"planned_rounds", "All of the run's rounds."},
    {"workers", "Workers that have the run."},
    {"seconds_since_round", "Since the last round, or since the run left the queue."},
    {"round_seconds", "Wall time between the last two rounds."},
    {"train_loss", "Of the last round."},
    {"evaluation",
     "The figures of the last evaluation, and the latest epsilon and simulated time."},
    {"rounds_total", "Rounds committed."},
    {"clients_trained_total", "Client updates accepted."},
    {"clients_diverged_total", "Client updates rejected as not finite."},
    {"bytes_sent_total", "Simulated traffic."},
    {"messages_sent_total", "Simulated gossip messages sent."},
    {"messages_lost_total", "Simulated gossip messages lost."},
    {"worker_train_seconds_total", "Time that each worker spent gathering and training."}};

// It cuts between UTF-8 characters.
std::string Shortened(std::string name) {
  size_t size = std::min(name.size(), kMaxNameBytes);
  while (size > 0 && (name[size] & 0xC0) == 0x80) --size;
  name.resize(size);
  return name;
}

}  // namespace

void RunSeries::Begin(const pb::RunStatus& run, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  runs_[run.run()] = {.name = Shortened(run.name()),
                      .round = run.round(),
                      .planned_rounds = run.rounds(),
                      .last_change = now,
                      .counters = {{"rounds_total", 0},
                                   {"clients_trained_total", 0},
                                   {"clients_diverged_total", 0},
                                   {"bytes_sent_total", 0}}};
}

void RunSeries::SetWorkers(int64_t run, size_t workers) {
  const absl::MutexLock lock(mutex_);
  if (runs_.contains(run)) runs_[run].train_seconds.assign(workers, 0);
}

void RunSeries::AddRound(int64_t id, const pb::RoundMetrics& round,
                         absl::Span<const double> train_seconds, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  const auto found = runs_.find(id);
  if (found == runs_.end()) return;
  Run& run = found->second;
  run.round = round.round();
  run.round_time = now - std::exchange(run.last_change, now);
  run.train_loss = round.train_loss();
  run.counters["rounds_total"] += 1;
  run.counters["clients_trained_total"] += round.clients();
  run.counters["clients_diverged_total"] += round.diverged_clients_size();
  run.counters["bytes_sent_total"] += round.bytes_sent();
  if (round.has_traffic()) {
    run.counters["messages_sent_total"] += round.traffic().messages_sent();
    run.counters["messages_lost_total"] += round.traffic().messages_lost();
  }
  for (const pb::RoundMetrics::Figure& figure : round.figures())
    run.figures[figure.name()] = figure.value();
  for (const pb::RoundMetrics::Figure& measure : round.measures())
    run.figures[measure.name()] = measure.value();
  run.train_seconds.resize(train_seconds.size());
  for (size_t rank = 0; rank < train_seconds.size(); ++rank)
    run.train_seconds[rank] += train_seconds[rank];
}

void RunSeries::End(int64_t run, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  if (!runs_.contains(run)) return;
  runs_[run].active = false;
  runs_[run].last_change = now;
  ended_.push_back(run);
  DropEnded(now);
}

void RunSeries::DropEnded(absl::Time now) {
  while (!ended_.empty() &&
         (ended_.size() > kMaxEnded || now - runs_[ended_.front()].last_change > kEndedLife)) {
    runs_.erase(ended_.front());
    ended_.pop_front();
  }
}

std::vector<prometheus::MetricFamily> RunSeries::Collect(absl::Time now) {
  std::map<std::string_view, std::vector<prometheus::ClientMetric>> samples;
  const absl::MutexLock lock(mutex_);
  DropEnded(now);
  for (const auto& [id, run] : runs_) {
    const auto add = [&](std::string_view name, double value, Labels labels = {}) {
      labels.insert(labels.end(), {{"name", run.name}, {"run", absl::StrCat(id)}});
      samples[name].push_back({.label = std::move(labels), .counter = {value}, .gauge = {value}});
    };
    add("active", run.active ? 1 : 0);
    add("round", run.round);
    add("planned_rounds", run.planned_rounds);
    add("workers", run.train_seconds.size());
    add("seconds_since_round", run.active ? absl::ToDoubleSeconds(now - run.last_change) : 0);
    add("round_seconds", absl::ToDoubleSeconds(run.round_time));
    if (run.counters.at("rounds_total") > 0) add("train_loss", run.train_loss);
    for (const auto& [name, value] : run.counters) add(name, value);
    for (const auto& [name, value] : run.figures) add("evaluation", value, {{"figure", name}});
    for (size_t rank = 0; rank < run.train_seconds.size(); ++rank)
      add("worker_train_seconds_total", run.train_seconds[rank], {{"rank", absl::StrCat(rank)}});
  }
  std::vector<prometheus::MetricFamily> families;
  for (const auto& [name, help] : kHelp) {
    if (!samples.contains(name)) continue;
    families.push_back(
        {absl::StrCat("fedflock_run_", name), std::string(help),
         name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge,
         std::move(samples[name])});
  }
  return families;
}

}  // namespace fedflock
