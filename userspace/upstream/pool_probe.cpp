#include "upstream/pool_probe.h"

#include <fmt/format.h>

#include "net/socket.h"
#include "upstream/http2_links.h"

namespace edgelimit {

// A server of HTTP/2 takes requests on threads that do no work, so it would always answer.
PoolProbe::PoolProbe(Loop& loop, Ledger& ledger, LinkPool& links, const UpstreamSetup& setup)
    : slow_clients_(setup.slow_clients) {
  std::vector<const Backend*> tried;
  for (std::size_t i = 0; i < requests; ++i) {
    if (tried.size() == setup.upstreams->backends().size()) tried.clear();
    const std::shared_ptr<Backend>& backend = setup.upstreams->pick(tried, Holder{}, loop.now());
    if (!backend) break;
    tried.push_back(backend.get());
    const bool is_up = backend->state(loop.now()) == Backend::State::up;
    const bool speaks_http2 =
        backend->url.http2 || (backend->url.tls && links.http2_links_to(backend).has_accepted());
    if (speaks_http2 || (!is_up && asked_ != 0)) continue;
    Fd fd = connect_to(backend->endpoint);
    // Any other failure says nothing against slow clients, and so counts as an answer.
    const bool is_backlog_full = !fd && errno == EAGAIN;
    ++asked_;
    if (is_backlog_full) open_.emplace_back();
    if (!fd) continue;
    auto link = std::make_unique<Link>(loop, ledger, std::move(fd), backend);
    if (backend->url.tls) link->stream.start_tls(setup.tls_session(*backend));
    open_.push_back({std::move(link), fmt::format("OPTIONS / HTTP/1.1\r\nHost: {}\r\nUser-Agent: "
                                                  "edgelimit-probe\r\nConnection: close\r\n\r\n",
                                                  own_host_for(setup.spec, backend->url))});
  }
}

bool PoolProbe::Request::is_answered() {
  if (!link) return false;
  Stream& stream = link->stream;
  link->established = link->established || stream.establish();
  if (!link->established) return stream.failed();
  if (!unsent.empty()) unsent.erase(0, stream.write(unsent));
  return stream.read(link->in) || stream.failed();
}

// The time runs from the first call, which sends what it can.
bool PoolProbe::advance(Instant now) {
  using enum SlowClients::Probe;
  if (!deadline_) deadline_ = now + patience;
  std::erase_if(open_, [](Request& request) { return request.is_answered(); });
  if (!open_.empty() && now < *deadline_) return false;
  SlowClients::Probe result = open_.size() == asked_ ? none_answered : some_unanswered;
  if (open_.empty()) result = asked_ == 0 ? impossible : all_answered;
  slow_clients_->on_probe(result, now);
  return true;
}

}  // namespace edgelimit
