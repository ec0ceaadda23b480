#pragma once

#include "http/service.h"

namespace edgelimit {

// Many applications read only Content-Length, and take a chunked body for an empty one. So a body
// that comes without a length is waited for briefly, and given one if it ends in that time.
class BodyGathering {
 public:
  static constexpr std::size_t max_bytes = 1 << 20;
  static constexpr Nanos max_time = 2s;

  BodyGathering(Loop& loop, Exchange& exchange)
      : loop_(loop), exchange_(exchange), timer_(loop, exchange) {}

  void start();
  // True once the request is to be forwarded, with a length or as a stream.
  bool is_done();
  void reset() { timer_.cancel(); }

 private:
  Loop& loop_;
  Exchange& exchange_;
  Timer timer_;
  Instant deadline_;
};

}  // namespace edgelimit
