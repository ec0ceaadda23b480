#include "registry/left_right.h"

#include <thread>

#include "base/clock.h"

namespace edgelimit {

// Slots are never freed, so that the list needs no lock. A thread that ends leaves its to the next.
ReadSection::Slot& ReadSection::claim_slot() {
  struct Release {
    ~Release() {
      if (own_slot != nullptr) own_slot->claimed = false;
      own_slot = nullptr;
    }
  };
  thread_local const Release at_thread_exit;

  Slot* slot = first_slot.load();
  while (slot != nullptr && (slot->claimed.load() || slot->claimed.exchange(true)))
    slot = slot->next;
  if (slot == nullptr) {
    slot = new Slot;
    while (!first_slot.compare_exchange_weak(slot->next, slot)) {
    }
  }
  own_slot = slot;
  return *slot;
}

void ReadSection::wait_for_all() {
  for (const Slot* slot = first_slot.load(); slot != nullptr; slot = slot->next) {
    const std::uint64_t steps = slot->steps.load();
    while (steps % 2 == 1 && slot->steps.load() == steps)
      std::this_thread::sleep_for(Nanos{10'000});
  }
}

}  // namespace edgelimit
