#include "coordinator/import/class_holders.h"

#include <numeric>

namespace fedflock {

std::vector<std::vector<int32_t>> DrawClassHolders(int64_t classes, int64_t clients, int64_t each,
                                                   RandomStream& random) {
  struct Slot {
    int32_t client;
    int32_t class_number;
  };
  std::vector<Slot> slots;
  std::vector<int32_t> uses(classes);
  std::vector<int32_t> deck(classes);
  std::iota(deck.begin(), deck.end(), 0);
  for (int32_t client = 0; client < clients; ++client) {
    for (int64_t drawn = 0; drawn < each; ++drawn) {
      std::swap(deck[drawn], deck[drawn + random.Below(classes - drawn)]);
      slots.push_back({client, deck[drawn]});
      ++uses[deck[drawn]];
    }
  }
  // A class that nobody drew takes a random slot. It spares any class's last one, so that a single
  // pass covers them all.
  random.Shuffle(absl::MakeSpan(slots));
  auto spare = slots.begin();
  for (int32_t number = 0; number < classes; ++number) {
    if (uses[number] > 0) continue;
    while (uses[spare->class_number] < 2) ++spare;
    --uses[std::exchange(spare->class_number, number)];
  }
  std::vector<std::vector<int32_t>> holders(classes);
  for (const Slot& slot : slots) holders[slot.class_number].push_back(slot.client);
  return holders;
}

}  // namespace fedflock
