#include "shim/shim_service.h"

#include <spdlog/spdlog.h>

#include "admission/penalties.h"
#include "shim/proxy_exchange.h"

namespace edgelimit {

Timeouts ShimService::timeouts() {
  const Config::Shim& config = setup()->config;
  return {config.head_timeout, config.idle_timeout, config.body_timeout, config.send_timeout};
}

// Trusted proxies and known sources do not queue behind sources that have proved nothing.
Lane ShimService::first_lane(const Peer& peer) {
  if (peer.shared) return Lane::first;
  SourceTable& sources = worker.shared.limiter.sources();
  const Source source = Source::of(peer.address, worker.policy().prefixes());
  if (!sources.is_known(source, loop.now())) return Lane::second;
  sources.count_handshake(source, loop.now());
  return Lane::first;
}

void ShimService::on_missing_proxy_header(const Peer& peer) {
  worker.shared.proxies.note(peer.address, ProxyWatch::Symptom::missing_proxy_header, {}, {},
                             loop.now());
}

void ShimService::on_unexpected_proxy_header(const Peer& peer, const Address& client) {
  using enum ProxyWatch::Symptom;
  worker.shared.proxies.note(peer.address,
                             peer.shared ? unexpected_proxy_header : untrusted_proxy_header, {},
                             client, loop.now());
  Penalties(worker, worker.policy()).spare_if_balancer(peer.address, loop.now());
}

bool ShimService::accept_peer(Peer& peer) {
  const bool denied =
      !peer.shared &&
      Penalties(worker, worker.policy()).denies(peer.address, std::chrono::system_clock::now());
  if (denied) worker.meter.add(Count::denied);
  return !denied;
}

ShimService::ConnectionState& ShimService::state_of(Peer& peer) {
  if (!peer.service_state) peer.service_state = std::make_unique<ConnectionState>();
  return static_cast<ConnectionState&>(*peer.service_state);
}

void ShimService::on_over_bound(const Peer& peer) {
  worker.meter.add(Count::too_many_connections);
  strike(peer);
}

void ShimService::strike(const Peer& peer) {
  if (!peer.shared) Penalties(worker, worker.policy()).strike(peer.address, false, Now::read());
}

void ShimService::sweep(Instant now) {
  // A reload may have changed which upstream certificates are trusted.
  if (pooled_under_ != setup()->upstream_tls) pool.clear();
  pooled_under_ = setup()->upstream_tls;
  pool.sweep(now);
  abandoned.sweep(now);
  // Reading the snapshot also keeps an idle worker from holding a replaced one in memory.
  const std::shared_ptr<const Snapshot> snapshot = worker.snapshot();
  for (const PoolSpec& spec : snapshot->policy->config().shim.pools) {
    maintain_queue(snapshot->queue_of(spec), spec);
    review_slow_clients(snapshot->queue_of(spec), spec, now);
  }
  probes_.remove_if(std::mem_fn(&PoolProbe::is_over));
}

void ShimService::review_slow_clients(UpstreamQueue& queue, const PoolSpec& spec, Instant now) {
  const UpstreamSetup* upstream = setup()->find_pool(spec.name);
  if (upstream == nullptr) return;
  SlowClients& slow_clients = *upstream->slow_clients;
  if (!slow_clients.has_transfers() && !slow_clients.restrains_anyone()) return;
  if (slow_clients.review(queue.report().last_customer_shed > now - 1s, now))
    probes_.emplace_back(loop, worker.shared.ledger, *upstream);
}

void ShimService::maintain_queue(UpstreamQueue& queue, const PoolSpec& spec) {
  using enum UpstreamQueue::Change;
  const Now now = Now::read();
  const UpstreamQueue::Change change = queue.maintain(now);
  if (change == none) return;
  worker.meter.add_event([&](Event& event) {
    event = {};
    event.type = change == began_shedding ? Event::Type::overload : Event::Type::overload_over;
    event.time = now.wall;
    event.pool = spec.name;
  });
  if (change == began_shedding) {
    spdlog::warn(R"({} is overloaded, so requests are being shed; "top" shows whose)",
                 spec.description());
  } else {
    spdlog::info("no request for {} has been shed for 10 s", spec.description());
  }
}

void ShimService::release_spare_sockets() {
  pool.shrink(worker.shared.ledger.pressure());
  abandoned.sweep(loop.now());
}

std::unique_ptr<Exchange> ShimService::make_exchange() {
  return std::make_unique<ProxyExchange>(*this);
}

}  // namespace edgelimit
