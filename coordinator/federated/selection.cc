#include "coordinator/federated/selection.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"

namespace fedflock {
namespace {

int64_t DrawAny(const Store& store, Odds odds, RandomStream& random) {
  if (odds == Odds::kEven) return random.Below(store.clients());
  const absl::Span<const int64_t> offsets = store.client_offsets();
  return std::ranges::upper_bound(offsets, random.Below(offsets.back())) - offsets.begin() - 1;
}

}  // namespace

std::vector<int64_t> DrawClients(const Store& store, int64_t count, Odds odds,
                                 absl::FunctionRef<bool(int64_t)> eligible, RandomStream& random) {
  std::vector<int64_t> drawn;
  absl::flat_hash_set<int64_t> taken;
  const auto is_open = [&](int64_t client) {
    return store.ClientSize(client) > 0 && !taken.contains(client) && eligible(client);
  };
  for (int64_t tries = 0; std::ssize(drawn) < count && tries < store.clients(); ++tries) {
    const int64_t client = DrawAny(store, odds, random);
    if (!is_open(client)) continue;
    drawn.push_back(client);
    taken.insert(client);
  }
  if (std::ssize(drawn) == count) return drawn;
  // The rest run a race of exponential times, which ends in the order of such draws.
  std::vector<std::pair<double, int64_t>> race;
  for (int64_t client = 0; client < store.clients(); ++client) {
    if (!is_open(client)) continue;
    const auto speed = static_cast<double>(odds == Odds::kEven ? 1 : store.ClientSize(client));
    race.emplace_back(-std::log(random.Uniform()) / speed, client);
  }
  std::ranges::sort(race);
  for (const auto& [time, client] : absl::MakeSpan(race).subspan(0, count - drawn.size()))
    drawn.push_back(client);
  return drawn;
}

}  // namespace fedflock
