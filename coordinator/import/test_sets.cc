#include "coordinator/import/test_sets.h"

#include <cmath>

#include "common/protocol.h"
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

absl::StatusOr<std::vector<int32_t>> HoldOut(Share share, int64_t whole, std::string_view noun,
                                             std::vector<int32_t>& items) {
  if (share.fraction == 0) return std::vector<int32_t>();
  Selection selection{std::ssize(items), std::llround(share.fraction * whole)};
  if (selection.wanted < 1 || selection.wanted >= selection.unseen) {
    return BadInput("expected ", share.key, " to leave ", noun, " for both sets, found that ",
                    share.fraction, " holds out ", selection.wanted, " of ", selection.unseen);
  }
  std::vector<int32_t> held;
  std::vector<int32_t> kept;
  for (const int32_t item : items)
    (selection.PicksNext(share.random) ? held : kept).push_back(item);
  items = std::move(kept);
  return held;
}

absl::StatusOr<std::vector<int32_t>> HoldOutOfEachClient(Share share, const Ownership& whole,
                                                         Ownership& training) {
  std::vector<int32_t> held;
  if (share.fraction == 0) return held;
  const std::vector<int64_t> sizes = ClientSizes(whole);
  std::vector<Selection> selections;
  for (const int64_t left : ClientSizes(training)) {
    const int64_t size = sizes[selections.size()];
    const int64_t wanted = ShareRoundedUp(share.fraction, size);
    selections.push_back({left, std::min(wanted, left - 1)});
  }
  if (std::ranges::max(selections, {}, &Selection::wanted).wanted < 1) {
    return BadInput("expected ", share.key, " to hold out some rows, found that ", share.fraction,
                    " holds out none, as each client keeps at least one");
  }
  for (const int32_t row : OwnedRows(training)) {
    if (selections[training.owners[row]].PicksNext(share.random)) {
      training.owners[row] = Ownership::kNobody;
      held.push_back(row);
    }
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
