#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>

#include "limiter/facts.h"

namespace edgelimit {

// The requests that wait for a fetch to end, bounded for each source and in all. Not thread-safe.
class WaitingRequests {
  struct Waiter {
    Source source;
    std::size_t place;  // among its source's waiters, when it came
    std::function<void()> wake;
  };
  using Key = std::pair<Digest, std::uint64_t>;  // what it waits for, and its number

 public:
  static constexpr std::size_t max_in_all = 4096;
  static constexpr std::size_t max_per_source = 1024;

  // Wakes the requests that were put in it when it is destroyed. Declare it before the lock, so
  // that they are woken after the lock is released.
  class Wakeups {
   public:
    Wakeups() = default;
    Wakeups(const Wakeups&) = delete;
    Wakeups& operator=(const Wakeups&) = delete;
    ~Wakeups();

   private:
    friend WaitingRequests;
    std::map<Key, Waiter> waiters_;
  };

  // False if there is no room. When all places are taken, a request of a source that has more
  // of them gives way, and goes to `wakeups`.
  bool add(const Digest& awaited, Source source, std::function<void()> wake, Wakeups& wakeups);
  // Moves the requests that wait for `awaited` to `wakeups`.
  void release(const Digest& awaited, Wakeups& wakeups) noexcept;

 private:
  void remove(std::map<Key, Waiter>::iterator waiter, Wakeups& wakeups) noexcept;

  std::map<Key, Waiter> waiters_;
  std::set<std::pair<std::size_t, Key>> by_place_;
  std::unordered_map<std::uint64_t, std::size_t> count_by_source_;
  std::uint64_t added_ = 0;
};

}  // namespace edgelimit
