#include "upstream/pool_probe.h"

#include <fmt/format.h>

#include "net/socket.h"

namespace edgelimit {

PoolProbe::PoolProbe(Loop& loop, Ledger& ledger, const UpstreamSetup& setup)
    : loop_(loop), slow_clients_(setup.slow_clients), deadline_(loop.now() + patience) {
  timer_.wake_at(deadline_);
  job_.wake();
  std::vector<const Backend*> tried;
  for (std::size_t i = 0; i < requests; ++i) {
    if (tried.size() == setup.upstreams->backends().size()) tried.clear();
    const std::shared_ptr<Backend>& backend = setup.upstreams->pick(tried, Holder{}, loop.now());
    if (!backend) break;
    tried.push_back(backend.get());
    // A server of HTTP/2 takes requests on threads that do no work, so it would always answer.
    if (backend->url.http2 || backend->speaks_http2) continue;
    has_only_http2_ = false;
    Fd fd = connect_to(backend->endpoint);
    if (!fd && errno == EAGAIN) open_.push_back({backend});
    if (!fd) continue;
    auto link = std::make_unique<Link>(loop, ledger, std::move(fd), backend);
    link->stream.set_owner(&job_);
    if (backend->url.tls) link->stream.start_tls(setup.tls_session(*backend));
    open_.push_back({backend, std::move(link),
                     fmt::format("OPTIONS / HTTP/1.1\r\nHost: {}\r\nUser-Agent: edgelimit-probe\r\n"
                                 "Connection: close\r\n\r\n",
                                 own_host_for(setup.spec, backend->url))});
  }
}

PoolProbe::Request::State PoolProbe::Request::advance() {
  if (!link) return State::open;
  Stream& stream = link->stream;
  link->established = link->established || stream.establish();
  if (!link->established) return stream.failed() ? State::refused : State::open;
  if (!unsent.empty()) unsent.erase(0, stream.write(unsent));
  return stream.read(link->in) || stream.failed() ? State::answered : State::open;
}

// A server that cannot be connected to says nothing for slow clients or against them.
void PoolProbe::advance() {
  using enum SlowClients::Probe;
  if (is_over_) return;
  std::erase_if(open_, [this](Request& request) {
    const Request::State state = request.advance();
    has_answer_ |= state == Request::State::answered;
    return state != Request::State::open;
  });
  if (!open_.empty() && loop_.now() < deadline_) return;
  is_over_ = true;
  SlowClients::Probe result = has_answer_ ? some_unanswered : none_answered;
  if (open_.empty()) result = has_only_http2_ ? impossible : all_answered;
  std::vector<const Backend*> silent;
  silent.reserve(open_.size());
  for (const Request& request : open_) silent.push_back(request.backend.get());
  open_.clear();
  slow_clients_->on_probe(result, std::move(silent), loop_.now());
}

}  // namespace edgelimit
