#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace edgelimit {

// Ends one wait of a request. However many things it waits for, and however often they call, the
// request is woken once.
class Wakeup {
 public:
  // Returns a function, safe on any thread, that gets the request looked at again.
  using Waker = std::function<std::function<void()>()>;

  explicit Wakeup(Waker waker) : waker_(std::move(waker)) {}

  // The first call of any function that this has returned since `reset` wakes the request.
  std::function<void()> trigger() {
    if (!state_) state_ = std::make_shared<State>(waker_());
    return [state = state_] {
      if (!state->spent.exchange(true)) state->wake();
    };
  }

  bool has_fired() const { return state_ && state_->spent; }

  // Makes the functions that have been handed out do nothing.
  void reset() {
    if (!state_) return;
    state_->spent = true;
    state_.reset();
  }

 private:
  struct State {
    explicit State(std::function<void()> its_wake) : wake(std::move(its_wake)) {}

    const std::function<void()> wake;
    std::atomic<bool> spent{false};
  };

  Waker waker_;
  std::shared_ptr<State> state_;
};

}  // namespace edgelimit
