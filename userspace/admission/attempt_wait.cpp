#include "admission/attempt_wait.h"

#include <utility>

namespace edgelimit {

bool AttemptWait::wait(std::uint64_t counter, std::uint32_t most, Instant now,
                       std::function<void()> wake) {
  OpenAttempts& attempts = shared_.limiter.open_attempts();
  if (is_overdue(now)) return false;
  if (number_ == 0) {
    if (!place_.take(shared_.delayed, most)) return false;
    number_ = attempts.take_number();
    since_ = now;
  } else if (counter != counter_) {
    attempts.leave(counter_, number_);
  }
  counter_ = counter;
  const OpenAttempts::Place place = attempts.wait(counter, number_, std::move(wake));
  // Nothing here announces that a window has moved on, or that an attempt on another node has
  // ended. So the first in the queue keeps looking, and wakes the next when it leaves.
  next_look_ = since_ + longest;
  if (place == OpenAttempts::Place::first)
    next_look_ = std::min(next_look_, now + std::clamp<Nanos>((now - since_) / 4, 20ms, 200ms));
  return place != OpenAttempts::Place::none;
}

void AttemptWait::leave() {
  place_.leave();
  shared_.limiter.open_attempts().leave(counter_, std::exchange(number_, 0));
}

}  // namespace edgelimit
