#include "identity/waiting_requests.h"

namespace edgelimit {

WaitingRequests::Wakeups::~Wakeups() {
  for (const auto& [key, waiter] : waiters_) {
    try {
      waiter.wake();
    } catch (const std::bad_alloc&) {
      continue;  // That request is lost, and the others must still be woken.
    }
  }
}

bool WaitingRequests::add(const Digest& awaited, Source source, std::function<void()> wake,
                          Wakeups& wakeups) {
  const auto counted = count_by_source_.find(source.key);
  const std::size_t place = counted == count_by_source_.end() ? 1 : counted->second + 1;
  if (place > max_per_source) return false;
  if (waiters_.size() == max_in_all) {
    const auto [last_place, last] = *by_place_.rbegin();
    if (last_place <= place) return false;
    remove(waiters_.find(last), wakeups);
  }
  // Everything is allocated before anything is linked in, so a failure leaves no half entry.
  const Key key{awaited, ++added_};
  decltype(waiters_) waiter;
  waiter.emplace(key, Waiter{source, place, std::move(wake)});
  decltype(by_place_) placed{{place, key}};
  ++count_by_source_[source.key];
  waiters_.merge(waiter);
  by_place_.merge(placed);
  return true;
}

void WaitingRequests::release(const Digest& awaited, Wakeups& wakeups) noexcept {
  auto next = waiters_.lower_bound({awaited, 0});
  while (next != waiters_.end() && next->first.first == awaited) remove(next++, wakeups);
}

void WaitingRequests::remove(std::map<Key, Waiter>::iterator waiter, Wakeups& wakeups) noexcept {
  by_place_.erase({waiter->second.place, waiter->first});
  const auto counted = count_by_source_.find(waiter->second.source.key);
  if (--counted->second == 0) count_by_source_.erase(counted);
  wakeups.waiters_.insert(waiters_.extract(waiter));
}

}  // namespace edgelimit
