#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace edgelimit {

// One request's place in a count of waiting requests that all threads share.
class WaitingPlace {
 public:
  WaitingPlace() = default;
  WaitingPlace(const WaitingPlace&) = delete;
  WaitingPlace& operator=(const WaitingPlace&) = delete;
  ~WaitingPlace() { leave(); }

  // False if `most` are waiting already.
  bool take(std::atomic<std::uint32_t>& count, std::uint32_t most) {
    leave();
    count_ = &count;
    if (count.fetch_add(1, std::memory_order_relaxed) >= most) leave();
    return count_ != nullptr;
  }

  void leave() {
    if (count_ != nullptr) std::exchange(count_, nullptr)->fetch_sub(1, std::memory_order_relaxed);
  }

 private:
  std::atomic<std::uint32_t>* count_ = nullptr;
};

}  // namespace edgelimit
