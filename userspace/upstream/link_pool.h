#pragma once

#include <unordered_map>

#include "net/stream.h"
#include "resources/ledger.h"
#include "upstream/upstreams.h"

namespace edgelimit {

// A connection to an upstream.
struct Link {
  Link(Loop& loop, Ledger& ledger, Fd fd, std::shared_ptr<Backend> its_backend)
      : counted(ledger, Ledger::Socket::Direction::outgoing),
        stream(loop, std::move(fd), nullptr),
        backend(std::move(its_backend)) {}

  // Anything that arrives between requests, a close included, rules the connection out.
  bool is_quiet() { return !stream.read(in) && !stream.hung_up() && !stream.failed(); }

  Ledger::Socket counted;
  Stream stream;
  Buffer in;
  std::shared_ptr<Backend> backend;
  Backend::Use use;  // while it carries a request
  Instant idle_since;
  bool established = false;
  bool reused = false;
};

class Http2Links;

// One worker's upstream connections that no request has to itself: idle ones, and all that speak
// HTTP/2.
class LinkPool {
 public:
  LinkPool();
  ~LinkPool();

  // The most recently used one, if it is still open and has rested no longer than `max_rest`.
  std::unique_ptr<Link> take(const Backend& backend, Nanos max_rest, Instant now);
  void put(std::unique_ptr<Link> link, Instant now);
  // The reference lasts until the next `sweep`.
  Http2Links& http2_links_to(const std::shared_ptr<Backend>& backend);
  // Closes those that are old, or that the upstream has closed.
  void sweep(Instant now);
  // Closes all but a few for each upstream, or all once requests have to wait for sockets.
  void shrink(Pressure pressure);
  void close_all_spare() { keep_spare(0); }
  // No request will start on any link that exists now.
  void clear();

 private:
  void keep_spare(std::size_t kept);

  std::unordered_map<const Backend*, std::vector<std::unique_ptr<Link>>> idle_;
  std::unordered_map<const Backend*, std::unique_ptr<Http2Links>> http2_;
};

}  // namespace edgelimit
