// Overload control, made safe for many threads.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "config/config.h"
#include "overload/report.h"
#include "overload/sender.h"

namespace edgelimit {

class OverloadControl;
struct Place;

// The queue in front of one pool of upstreams.
class UpstreamQueue {
 public:
  enum class Change : std::uint8_t { none, began_shedding, ended_shedding };

  UpstreamQueue();
  ~UpstreamQueue();

  // False while no request need ask for a place. It takes no lock.
  bool may_hold() const { return may_hold_.load(std::memory_order_relaxed); }

  void configure(const Config& config, const PoolSpec& pool, Now now);
  // Call it about ten times a second. Each change is told to one caller.
  Change maintain(Now now);
  // Whether no UpstreamPlace refers to it.
  bool is_unused();
  OverloadReport report();
  SenderStanding standing_of(const Sender& sender);

 private:
  friend class UpstreamPlace;
  class Access;

  std::mutex mutex_;
  std::unique_ptr<OverloadControl> control_;
  Now maintained_at_;
  bool shedding_ = false;
  std::size_t places_in_use_ = 0;
  std::atomic<bool> may_hold_{false};
};

// One request's place in an UpstreamQueue. Once released, it can serve another request.
class UpstreamPlace {
 public:
  enum class Turn : std::uint8_t { waiting, granted, shed };
  // Returns a function, safe on any thread, to be called when the wait ends.
  using Waker = std::function<std::function<void()>()>;

  UpstreamPlace();
  UpstreamPlace(UpstreamPlace&& other) noexcept;
  UpstreamPlace& operator=(UpstreamPlace&&) = delete;
  ~UpstreamPlace();

  bool is_in_use() const { return queue_ != nullptr; }
  bool is_in(const UpstreamQueue* queue) const { return queue_ == queue; }

  // Asks for a place. While the result is `waiting`, call `look` when woken and at the `deadline`.
  Turn ask(UpstreamQueue& queue, const Sender& sender, std::uint64_t class_key, Instant now,
           const Waker& waker);
  Turn look(Instant now, const Waker& waker);
  Instant deadline() const { return deadline_; }

  // The upstream has the head of a request that has a place, and all of it if `whole`.
  void send(bool whole, Instant now);
  // The same for one that did not ask. It goes unseen rather than wait for another thread.
  void send_unasked(UpstreamQueue& queue, const Sender& sender, std::uint64_t class_key, bool whole,
                    Instant now);
  // For a sent request: an answer that takes longer than this is late, if that is known.
  std::optional<Nanos> due();
  // For a request whose client has left: whether it still counts against the upstream.
  bool is_worth_awaiting(Instant now);
  // The upstream has been told to stop, so no answer will come. Returns how long such a request
  // usually takes, unless that is not known or the upstream is in trouble.
  std::optional<Nanos> note_cancellation();

  // `status` is that of the upstream's answer, or 0. Returns whether the request was taken for one
  // of many long polls.
  bool release(unsigned status, Instant now = {}) noexcept;

 private:
  // The queue's lock must be held.
  void describe(UpstreamQueue& queue, const Sender& sender, std::uint64_t class_key);
  Turn turn(const Waker& waker);

  UpstreamQueue* queue_ = nullptr;
  std::unique_ptr<Place> place_;  // made when first needed
  Instant deadline_;
};

}  // namespace edgelimit
