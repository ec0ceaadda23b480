#pragma once

#include "http/service.h"

namespace edgelimit {

// Many applications read only Content-Length, and take a chunked body for an empty one. So a body
// that comes without a length is waited for briefly, and given one if it ends in that time. The
// same wait serves a rule that reads the body.
class BodyGathering {
 public:
  static constexpr std::size_t max_bytes = 1 << 20;
  static constexpr Nanos max_time = 2s;

  BodyGathering(Loop& loop, Exchange& exchange)
      : loop_(loop), exchange_(exchange), timer_(loop, exchange) {}

  void start();
  // For a rule's key: until the body ends or has more than `bytes`, and for no longer than
  // `max_time` unless `is_needed`. The session's timeout ends a client that stalls.
  void start_for_key(std::size_t bytes, bool is_needed);
  // For a client that may not keep the upstream waiting: with no limit on the time.
  void start_patiently();
  bool is_full() const { return exchange_.request.body.size() > most_bytes(); }
  // True once the request is to go on, with a length or as a stream.
  bool is_done();
  // Lets the request go on as it is.
  void stop();
  void reset() { timer_.cancel(); }

 private:
  void ask_for_body();
  std::size_t most_bytes() const;

  Loop& loop_;
  Exchange& exchange_;
  Timer timer_;
  Instant deadline_;
  std::size_t key_bytes_ = 0;  // 0 unless it is for a key
};

}  // namespace edgelimit
