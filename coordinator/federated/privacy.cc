#include "coordinator/federated/privacy.h"

#include <cmath>

#include "common/protocol.h"
#include "common/random.h"

namespace fedflock {
namespace {

// Counting who is drawn takes a few seconds for this many.
constexpr double kMaxCountedDraws = 1e8;

double ChanceOf(const pb::Experiment& experiment, int64_t clients) {
  return static_cast<double>(CohortSize(experiment, clients)) / static_cast<double>(clients);
}

// What the accountant is told. With local noise the server sees who takes part, so sampling hides
// nothing; and any two updates must look alike, which lie up to twice the clipping norm apart.
struct Mechanism {
  double chance;
  double sensitivity;
};

Mechanism MechanismOf(const pb::Experiment& experiment, int64_t clients) {
  if (experiment.privacy().noise() == pb::Privacy::local) return {1, 2};
  return {ChanceOf(experiment, clients), 1};
}

Accountant AccountantOf(const pb::Experiment& experiment, int64_t clients) {
  const auto [chance, sensitivity] = MechanismOf(experiment, clients);
  return {chance, experiment.privacy().noise_multiplier() / sensitivity,
          experiment.privacy().delta()};
}

}  // namespace

std::vector<int64_t> PoissonCohort(const pb::Experiment& experiment, int64_t clients,
                                   int64_t round) {
  // The gaps between the chosen are geometric, so the cost does not grow with `clients`.
  RandomStream random(experiment.seed(), Purpose::kCohort, {round});
  const double log_miss = std::log1p(-ChanceOf(experiment, clients));
  const auto gap = [&] { return static_cast<int64_t>(std::log(random.Uniform()) / log_miss); };
  std::vector<int64_t> cohort;
  for (int64_t client = gap(); client < clients; client += 1 + gap()) cohort.push_back(client);
  return cohort;
}

PrivacyLedger::PrivacyLedger(const pb::Experiment& experiment, int64_t clients)
    : experiment_(experiment), clients_(clients), accountant_(AccountantOf(experiment, clients)) {}

double PrivacyLedger::EpsilonAfter(int64_t round) {
  return accountant_.EpsilonAfter(Exposures(round));
}

int64_t PrivacyLedger::Exposures(int64_t round) {
  if (experiment_.privacy().noise() == pb::Privacy::central) return round;
  while (rounds_counted_ < round) {
    for (const int64_t client : PoissonCohort(experiment_, clients_, ++rounds_counted_))
      most_draws_ = std::max(most_draws_, ++draws_[client]);
  }
  return most_draws_;
}

absl::Status CompleteNoise(pb::Experiment& experiment, int64_t clients) {
  pb::Privacy& privacy = *experiment.mutable_privacy();
  if (!privacy.has_target_epsilon()) {
    if (privacy.has_noise_multiplier()) return absl::OkStatus();
    return BadInput("privacy: expected `noise_multiplier` or `target_epsilon`, found neither");
  }
  const int64_t rounds = experiment.rounds();
  const bool countable =
      static_cast<double>(rounds) * static_cast<double>(CohortSize(experiment, clients)) <=
      kMaxCountedDraws;
  const int64_t exposures =
      countable ? PrivacyLedger(experiment, clients).Exposures(rounds) : rounds;
  if (privacy.has_noise_multiplier()) {
    const double epsilon = AccountantOf(experiment, clients).EpsilonAfter(exposures);
    // Another machine's logarithms may round differently.
    if (epsilon <= privacy.target_epsilon() * (1 + 1e-9)) return absl::OkStatus();
    return BadInput("privacy.noise_multiplier: expected enough noise for the `target_epsilon` of ",
                    privacy.target_epsilon(), ", found ", privacy.noise_multiplier(),
                    ", which gives ", epsilon, " after ", rounds,
                    " rounds. Give only one of the two");
  }
  const auto [chance, sensitivity] = MechanismOf(experiment, clients);
  const double multiplier =
      sensitivity * MultiplierFor(privacy.target_epsilon(), chance, exposures, privacy.delta());
  if (multiplier > 1e6) {
    return BadInput(
        "privacy.target_epsilon: expected one that the accountant can show for a delta of ",
        privacy.delta(), ", found ", privacy.target_epsilon());
  }
  privacy.set_noise_multiplier(multiplier);
  return absl::OkStatus();
}

}  // namespace fedflock
