#include "coordinator/import/test_sets.h"

#include <cmath>

#include "common/random.h"
#include "coordinator/import/formats/text_ids.h"

namespace fedflock {
namespace {

// Picks `wanted` of `unseen` things that pass one by one, with equal chances for every subset.
struct Selection {
  int64_t unseen = 0;
  int64_t wanted = 0;

  bool PicksNext(RandomStream& random) {
    if (random.Below(unseen--) >= wanted) return false;
    --wanted;
    return true;
  }
};

}  // namespace

absl::StatusOr<std::vector<int32_t>> HoldOut(double fraction, int64_t seed,
                                             std::vector<int32_t>& rows) {
  Selection selection{std::ssize(rows), std::llround(fraction * std::ssize(rows))};
  if (selection.wanted < 1 || selection.wanted >= selection.unseen) {
    return BadInput("expected data.test_fraction to leave rows for both sets, found that ",
                    fraction, " holds out ", selection.wanted, " of ", selection.unseen);
  }
  RandomStream random(seed, Purpose::kTestSplit);
  std::vector<int32_t> held;
  std::vector<int32_t> kept;
  for (const int32_t row : rows) (selection.PicksNext(random) ? held : kept).push_back(row);
  rows = std::move(kept);
  return held;
}

absl::StatusOr<Ownership> HoldOutOfEachClient(double fraction, int64_t seed, Ownership& training) {
  std::vector<Selection> selections(training.clients);
  for (const int32_t owner : training.owners) ++selections[owner].unseen;
  for (auto& [count, wanted] : selections) {
    if (count > 0) wanted = count - std::max<int64_t>(1, std::floor(count * (1 - fraction)));
  }
  if (std::ranges::max(selections, {}, &Selection::wanted).wanted == 0) {
    return BadInput("expected data.test_fraction to hold out some rows, found that ", fraction,
                    " holds out none. With `local_test: own`, each client keeps at least one");
  }
  RandomStream random(seed, Purpose::kTestSplit);
  Ownership held = training;
  for (int64_t row = 0; row < std::ssize(held.owners); ++row) {
    Ownership& other = selections[held.owners[row]].PicksNext(random) ? training : held;
    other.owners[row] = Ownership::kNobody;
  }
  return held;
}

absl::StatusOr<Ownership> FollowClientIds(const CachedTable& train, const CachedTable& test) {
  if (test.clients.empty()) {
    return BadInput(
        "expected client ids for `local_test: own`, found none. Add them, or use `iid`");
  }
  const std::vector<int32_t> clients = FindIds(test.client_ids, train.client_ids);
  Ownership ownership{std::ssize(train.client_ids)};
  for (const int32_t number : test.clients) {
    if (clients[number] < 0) {
      return BadInput("row ", ownership.owners.size(),
                      " (from 0): expected a client of the training file, found the id `",
                      test.client_ids[number], "`");
    }
    ownership.owners.push_back(clients[number]);
  }
  return ownership;
}

}  // namespace fedflock
