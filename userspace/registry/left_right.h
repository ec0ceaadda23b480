#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

namespace edgelimit {

inline void do_nothing() {}

// Marks the calling thread as reading some LeftRight for as long as it lives. They must not nest.
class ReadSection {
 public:
  ReadSection() : slot_(own_slot != nullptr ? *own_slot : claim_slot()) {
    // Sequentially consistent, as the writer's switch is: either the writer sees this store, or
    // this reader sees the switch.
    slot_.steps.store(slot_.steps.load(std::memory_order_relaxed) + 1);
  }
  ReadSection(const ReadSection&) = delete;
  ReadSection& operator=(const ReadSection&) = delete;
  ~ReadSection() {
    slot_.steps.store(slot_.steps.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  // Returns once every section that had begun before the call has ended.
  static void wait_for_all();

 private:
  // One for each thread, on a cache line that only that thread writes.
  struct alignas(64) Slot {
    std::atomic<std::uint64_t> steps{0};  // odd inside a section
    std::atomic<bool> claimed{true};
    Slot* next = nullptr;
  };

  static Slot& claim_slot();

  static inline constinit thread_local Slot* own_slot = nullptr;
  static inline constinit std::atomic<Slot*> first_slot{nullptr};
  Slot& slot_;
};

// A value that is changed in place while other threads read it without ever waiting. There are two
// copies. The writer changes the one that nobody reads, sends readers over to it, and then changes
// the other. So a change costs twice its own size, and readers see all of it or none.
template <class T>
class LeftRight {
 public:
  // `look` must be brief, since a writer waits for it, and must return no pointer into the value.
  template <class Look>
  auto read(Look look) const {
    const ReadSection section;
    return look(copies_[current_.load()].value);
  }

  // For the writer, and for threads that keep it from writing.
  const T& current() const { return copies_[current_.load(std::memory_order_relaxed)].value; }

  // Calls `change` on each copy. If it throws, the copies may differ until a later call makes the
  // same change again, so making it twice must be harmless. One thread at a time.
  // `when_visible` is called as soon as readers see the change.
  template <class Change>
  void write(Change change, const std::function<void()>& when_visible = do_nothing) {
    const unsigned earlier = current_.load(std::memory_order_relaxed);
    change(copies_[1 - earlier].value);
    current_.store(1 - earlier);
    when_visible();
    ReadSection::wait_for_all();
    change(copies_[earlier].value);
  }

 private:
  struct alignas(64) Copy {
    T value;
  };

  std::array<Copy, 2> copies_{};
  alignas(64) std::atomic<unsigned> current_{0};
};

}  // namespace edgelimit
