#pragma once

#include <list>
#include <thread>

#include "rpc/open_connections.h"
#include "rpc/refused_connection.h"

namespace edgelimit {

// The thread that accepts a gRPC server's connections. gRPC's own accepting takes any number from
// anyone, stops for good at the first want of a descriptor, and hides a unix caller's credentials.
class RpcAcceptor {
 public:
  struct Options {
    bool tls = false;  // on TCP; a caller is then judged by its certificate alone
    // Whether a plain TCP caller is served. If it is not, its calls fail with `refusal`.
    std::function<bool(const Address&)> permits{};
    std::string_view refusal{};
    std::size_t max_refused = 1;
    std::function<void(int listener, Fd connection, bool is_unix)> hand_over{};
  };

  // `connections` must outlive the acceptor.
  RpcAcceptor(std::vector<Fd> listeners, OpenConnections& connections, Options options);
  RpcAcceptor(const RpcAcceptor&) = delete;
  RpcAcceptor& operator=(const RpcAcceptor&) = delete;
  ~RpcAcceptor();

  // When new connections last had to wait a second or more for room. Safe on any thread.
  Instant was_full_at() const { return was_full_at_; }

 private:
  struct Listener {
    Fd fd;
    Readiness readiness;
  };

  void accept_waiting();
  // False if descriptors or memory are short.
  bool accept_one(Listener& listener);
  void refuse(Fd connection);
  void wait_for_room();

  OpenConnections& connections_;
  Options options_;
  Loop loop_;
  Job accepting_{loop_, [this] { accept_waiting(); }};
  Timer retry_{loop_, accepting_};
  std::list<Listener> listeners_;
  std::list<RefusedConnection> refused_;  // oldest first
  std::optional<Instant> full_since_;
  std::atomic<Instant> was_full_at_{Instant::min()};
  std::jthread thread_;
};

}  // namespace edgelimit
