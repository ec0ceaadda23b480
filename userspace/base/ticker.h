#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "base/out_of_memory.h"

namespace edgelimit {

// Shown by ps and top; at most 15 characters.
inline void name_this_thread(const std::string& name) {
  ::pthread_setname_np(::pthread_self(), name.c_str());
}

// A thread for work that may block. It calls `tick` at an interval until it is destroyed.
inline std::jthread start_ticker(std::string name, Nanos interval, std::function<void()> tick) {
  return std::jthread(
      [name = std::move(name), interval, tick = std::move(tick)](const std::stop_token& stop) {
        name_this_thread(name);
        std::mutex mutex;
        std::condition_variable_any stopped;
        std::unique_lock lock(mutex);
        while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); }))
          unless_out_of_memory(tick);
      });
}

}  // namespace edgelimit
