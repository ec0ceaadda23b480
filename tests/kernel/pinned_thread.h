#pragma once

#include <sched.h>

#include <optional>

namespace edgelimit::testing {

// Keeps the calling thread on one CPU for as long as it lives.
class PinnedThread {
 public:
  // On the nth of the CPUs that the thread may use, or else on the one where it is running.
  explicit PinnedThread(std::optional<int> nth = std::nullopt) {
    ::sched_getaffinity(0, sizeof(allowed_), &allowed_);
    const int current = ::sched_getcpu();
    cpu_set_t chosen{};
    for (int cpu = 0, place = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed_) && (nth ? place++ == *nth : cpu == current))
        CPU_SET(cpu, &chosen);
    }
    ::sched_setaffinity(0, sizeof(chosen), &chosen);
  }
  PinnedThread(const PinnedThread&) = delete;
  PinnedThread& operator=(const PinnedThread&) = delete;
  ~PinnedThread() { ::sched_setaffinity(0, sizeof(allowed_), &allowed_); }

 private:
  cpu_set_t allowed_{};
};

}  // namespace edgelimit::testing
