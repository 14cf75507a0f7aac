#include <algorithm>
#include <cmath>

#include "common/protocol.h"
#include "coordinator/federated/cohorts.h"
#include "coordinator/federated/privacy.h"
#include "coordinator/federated/selection.h"

namespace fedflock {
namespace {

class SynchronousCohorts final : public Cohorts {
 public:
  SynchronousCohorts(const RunContext& run, VirtualDevices devices)
      : run_(run),
        experiment_(run.experiment()),
        store_(run.store),
        devices_(std::move(devices)),
        now_(run.progress.simulated_seconds()) {}

  absl::StatusOr<Cohort> Next(int64_t round) override {
    if (!devices_.always_online()) {
      const double start =
          devices_.NextOnline(now_, [&](int64_t client) { return store_.ClientSize(client) > 0; });
      if (std::isinf(start)) return AllOffline(now_);
      now_ = start;
    }
    std::vector<int64_t> selected = Select(round);
    std::erase_if(selected, [&](int64_t client) { return store_.ClientSize(client) == 0; });
    Cohort cohort{.downloads = std::ssize(selected)};
    if (experiment_.has_devices()) {
      cohort.participants = Race(round, selected);
    } else {
      for (const int64_t client : selected) cohort.participants.push_back({client});
    }
    if (!std::ranges::is_sorted(cohort.participants, {}, &Participant::client))
      std::ranges::sort(cohort.participants, {}, &Participant::client);
    cohort.dropped = cohort.downloads - std::ssize(cohort.participants);
    cohort.end = now_;
    return cohort;
  }

 private:
  std::vector<int64_t> Select(int64_t round) {
    const int64_t clients = store_.clients();
    if (experiment_.federated().algorithm().has_pooled()) return {0};
    if (experiment_.has_privacy()) return PoissonCohort(experiment_, clients, round);
    const pb::Selection& selection = experiment_.federated().selection();
    const int64_t count =
        std::min(size_ + ShareRoundedUp(experiment_.devices().over_selection(), size_), clients);
    RandomStream random(experiment_.seed(), Purpose::kCohort, {round});
    if (selection.has_uniform() && devices_.always_online()) return random.Distinct(count, clients);
    const auto is_online = [&](int64_t client) { return devices_.IsOnline(client, now_); };
    if (!selection.has_loss())
      return DrawClients(store_, count, selection.has_size() ? Odds::kBySize : Odds::kEven,
                         is_online, random);

    std::vector<int64_t> candidates =
        DrawClients(store_, std::min(ShareRoundedUp(selection.loss().candidates(), count), clients),
                    Odds::kBySize, is_online, random);
    std::ranges::stable_sort(candidates, std::greater(),
                             [&losses = run_.progress.client_losses()](int64_t client) {
                               const auto found = losses.find(client);
                               return found == losses.end() ? INFINITY : found->second;
                             });
    candidates.resize(std::min(count, std::ssize(candidates)));
    return candidates;
  }

  // Moves the clock on until enough updates have arrived, or no more will.
  std::vector<Participant> Race(int64_t round, absl::Span<const int64_t> selected) {
    std::vector<std::pair<Errand, int64_t>> errands;
    errands.reserve(selected.size());
    for (const int64_t client : selected)
      errands.emplace_back(devices_.Send(client, now_, round), client);
    std::ranges::sort(
        errands, {}, [](const auto& entry) { return std::pair(entry.first.end, entry.first.lot); });
    std::vector<Participant> arrived;
    for (const auto& [errand, client] : errands) {
      // A Poisson cohort may be larger, and all of it counts.
      if (std::ssize(arrived) == size_ && !experiment_.has_privacy()) break;
      now_ = errand.end;
      if (errand.arrives) arrived.push_back({client, errand.steps});
    }
    return arrived;
  }

  const RunContext& run_;
  const pb::Experiment& experiment_;
  const Store& store_;
  const int64_t size_ = CohortSize(experiment_, store_.clients());
  VirtualDevices devices_;
  double now_;
};

}  // namespace

std::unique_ptr<Cohorts> MakeSynchronousCohorts(const RunContext& run, VirtualDevices devices) {
  return std::make_unique<SynchronousCohorts>(run, std::move(devices));
}

}  // namespace fedflock
