#pragma once

#include "admission/shared_state.h"
#include "admission/waiting_place.h"

namespace edgelimit {

// One request's wait for a counter of failures whose last permits are with attempts in progress.
class AttemptWait {
 public:
  static constexpr Nanos longest = 10s;

  explicit AttemptWait(SharedState& shared) : shared_(shared) {}
  AttemptWait(const AttemptWait&) = delete;
  AttemptWait& operator=(const AttemptWait&) = delete;
  ~AttemptWait() { end(); }

  // Begins the wait or goes on with it. False if it has lasted too long, or if too many requests
  // are waiting: for this counter, or `most` together with all that are delayed.
  bool wait(std::uint64_t counter, std::uint32_t most, Instant now, std::function<void()> wake);
  // When to look at the counter again if `wake` has not been called.
  Instant next_look() const { return next_look_; }
  bool is_overdue(Instant now) const { return number_ != 0 && now - since_ >= longest; }
  void end() {
    if (number_ != 0) leave();
  }

 private:
  void leave();

  SharedState& shared_;
  WaitingPlace place_;
  std::uint64_t number_ = 0;  // its place in the queue, or 0 if it is not waiting
  std::uint64_t counter_ = 0;
  Instant since_;
  Instant next_look_;
};

}  // namespace edgelimit
