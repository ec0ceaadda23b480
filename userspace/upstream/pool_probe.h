#pragma once

#include "upstream/link_pool.h"

namespace edgelimit {

// Finds out whether a pool's servers have a thread to spare, with a few requests that ask for no
// work. Each is on a new connection, so they may reach different processes of one server.
class PoolProbe {
 public:
  static constexpr std::size_t requests = 4;
  static constexpr Nanos patience = 1s;

  // It tells the pool's SlowClients the result.
  PoolProbe(Loop& loop, Ledger& ledger, const UpstreamSetup& setup);

  bool is_over() const { return is_over_; }

 private:
  struct Request {
    enum class State : std::uint8_t { open, answered, refused };

    std::shared_ptr<Backend> backend;
    std::unique_ptr<Link> link{};  // null if the server's backlog is full
    std::string unsent{};

    State advance();
  };

  void advance();

  Loop& loop_;
  Job job_{loop_, [this] { advance(); }};
  Timer timer_{loop_, job_};
  std::shared_ptr<SlowClients> slow_clients_;
  std::vector<Request> open_;
  Instant deadline_;
  bool has_answer_ = false;
  bool has_only_http2_ = true;
  bool is_over_ = false;
};

}  // namespace edgelimit
