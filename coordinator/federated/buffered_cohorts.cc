#include <algorithm>
#include <cmath>
#include <map>
#include <queue>

#include "absl/container/flat_hash_set.h"
#include "common/protocol.h"
#include "coordinator/federated/cohorts.h"
#include "coordinator/federated/selection.h"

namespace fedflock {
namespace {

// A run gives up after losing the work of this many clients in a row, beyond those at work at once.
constexpr int64_t kMaxDropsInARow = 100'000;

struct Flight {
  Errand errand;
  int64_t client = 0;
  // The round whose starting model it has.
  int64_t round = 0;

  // The first to end is the greatest.
  bool operator<(const Flight& other) const {
    return std::pair(errand.end, errand.lot) > std::pair(other.errand.end, other.errand.lot);
  }
};

// The schedule follows from the seed alone, so a resumed run plays it again and stores none of it.
class BufferedCohorts final : public Cohorts {
 public:
  BufferedCohorts(const RunContext& run, VirtualDevices devices)
      : experiment_(run.experiment()), store_(run.store), devices_(std::move(devices)) {}

  absl::StatusOr<Cohort> Next(int64_t round) override {
    while (round_ + 1 < round) RETURN_IF_ERROR(Play().status());
    ASSIGN_OR_RETURN(Cohort cohort, Play());
    std::ranges::sort(cohort.participants, {}, &Participant::client);
    for (const auto& [start, clients] : flights_by_round_) cohort.kept_rounds.push_back(start);
    return cohort;
  }

 private:
  absl::StatusOr<Cohort> Play() {
    ++round_;
    Cohort cohort;
    for (int64_t drops = 0; std::ssize(cohort.participants) < options_.buffer();) {
      // What ends at this instant comes first, since it may bring a new model.
      if (NextEnd() > now_) cohort.downloads += Dispatch();
      const bool has_room = NextEnd() > now_ && OpenPlaces() > 0;
      const double wake =
          has_room ? devices_.NextOnline(now_, [&](int64_t client) { return IsIdle(client); })
                   : INFINITY;
      if (flights_.empty() && std::isinf(wake)) return AllOffline(now_);
      if (wake < NextEnd()) {
        now_ = wake;
      } else if (Land(cohort)) {
        drops = 0;
      } else if (++drops > kMaxDropsInARow + concurrency_) {
        return absl::AbortedError(
            absl::StrCat("the last ", drops,
                         " clients were all dropped. Raise `devices.deadline`, or let clients stay "
                         "online for longer"));
      }
    }
    for (const Participant& participant : cohort.participants) busy_.erase(participant.client);
    cohort.end = now_;
    return cohort;
  }

  double NextEnd() const { return flights_.empty() ? INFINITY : flights_.top().errand.end; }
  bool IsIdle(int64_t client) const {
    return store_.ClientSize(client) > 0 && !busy_.contains(client);
  }
  int64_t OpenPlaces() const {
    return std::min(concurrency_ - std::ssize(flights_), with_rows_ - std::ssize(busy_));
  }

  // Returns how many clients it sent the model to.
  int64_t Dispatch() {
    RandomStream random(experiment_.seed(), Purpose::kCohort, {round_, sent_});
    const std::vector<int64_t> clients = DrawClients(
        store_, OpenPlaces(),
        experiment_.federated().selection().has_size() ? Odds::kBySize : Odds::kEven,
        [&](int64_t client) { return IsIdle(client) && devices_.IsOnline(client, now_); }, random);
    for (const int64_t client : clients) {
      flights_.push({devices_.Send(client, now_, ++sent_), client, round_});
      busy_.insert(client);
      ++flights_by_round_[round_];
    }
    return std::ssize(clients);
  }

  // Ends the next flight, and returns whether it brought an update.
  bool Land(Cohort& cohort) {
    const Flight flight = flights_.top();
    flights_.pop();
    now_ = flight.errand.end;
    if (--flights_by_round_[flight.round] == 0) flights_by_round_.erase(flight.round);
    const int64_t staleness = round_ - flight.round;
    if (flight.errand.arrives &&
        (!options_.has_max_staleness() || staleness <= options_.max_staleness())) {
      cohort.participants.push_back({flight.client, flight.errand.steps, staleness});
      return true;
    }
    busy_.erase(flight.client);
    ++cohort.dropped;
    return false;
  }

  const pb::Experiment& experiment_;
  const pb::Algorithm::FedBuff& options_ = experiment_.federated().algorithm().fedbuff();
  const Store& store_;
  const int64_t concurrency_ = CohortSize(experiment_, store_.clients());
  VirtualDevices devices_;
  const int64_t with_rows_ = ClientsWithRows(store_);
  int64_t round_ = 0;
  int64_t sent_ = 0;
  double now_ = 0;
  std::priority_queue<Flight> flights_;
  std::map<int64_t, int64_t> flights_by_round_;
  // In flight, or with an update in this round's buffer.
  absl::flat_hash_set<int64_t> busy_;
};

}  // namespace

std::unique_ptr<Cohorts> MakeBufferedCohorts(const RunContext& run, VirtualDevices devices) {
  return std::make_unique<BufferedCohorts>(run, std::move(devices));
}

}  // namespace fedflock
