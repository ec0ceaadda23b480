#pragma once

#include "upstream/link_pool.h"

namespace edgelimit {

// Finds out whether a pool's servers have a thread to spare, with a few requests that ask for no
// work. Each is on a new connection, so they may reach different processes of one server.
class PoolProbe {
 public:
  static constexpr std::size_t requests = 4;
  static constexpr Nanos patience = 1s;

  PoolProbe(Loop& loop, Ledger& ledger, LinkPool& links, const UpstreamSetup& setup);

  // Call it several times a second. True once it has told the pool's SlowClients the result.
  bool advance(Instant now);

 private:
  struct Request {
    std::unique_ptr<Link> link;  // null if the server's backlog is full
    std::string unsent;

    bool is_answered();
  };

  std::shared_ptr<SlowClients> slow_clients_;
  std::vector<Request> open_;
  std::size_t asked_ = 0;
  std::optional<Instant> deadline_;
};

}  // namespace edgelimit
