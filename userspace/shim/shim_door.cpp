#include "shim/shim_door.h"

#include "shim/proxy_exchange.h"

namespace edgelimit {

Timeouts ShimDoor::timeouts() {
  const Config::Shim& config = setup()->config;
  return {config.head_timeout, config.idle_timeout, config.body_timeout, config.send_timeout};
}

Lane ShimDoor::first_lane(const Peer& peer) {
  const Policy& policy = gate.policy();
  const bool expected =
      policy.is_trusted_proxy(peer.address) ||
      gate.core.limiter.sources().is_known(Source::of(peer.address, policy.prefixes()), loop.now());
  return expected ? Lane::first : Lane::second;
}

void ShimDoor::on_missing_proxy_header(const Peer& peer) {
  gate.core.proxies.note(peer.address, ProxyWatch::Symptom::missing_proxy_header, {}, {},
                         loop.now());
}

void ShimDoor::on_unexpected_proxy_header(const Peer& peer, const Address& client) {
  using enum ProxyWatch::Symptom;
  gate.core.proxies.note(peer.address,
                         peer.shared ? unexpected_proxy_header : untrusted_proxy_header, {}, client,
                         loop.now());
  gate.spare_if_balancer(peer.address, loop.now());
}

bool ShimDoor::welcome(Peer& peer) {
  return peer.shared || !gate.denies(peer.address);
}

ShimDoor::Visitor& ShimDoor::visitor_of(Peer& peer) {
  if (!peer.door_state) peer.door_state = std::make_unique<Visitor>();
  return static_cast<Visitor&>(*peer.door_state);
}

void ShimDoor::on_hoarding(const Peer& peer) {
  gate.meter.add(Count::hoarded_connections);
  strike(peer);
}

void ShimDoor::strike(const Peer& peer) {
  if (!peer.shared) gate.strike(gate.policy(), peer.address, false, Now::read());
}

void ShimDoor::sweep(Instant now) {
  // A reload may have changed which upstream certificates are trusted.
  if (pooled_under_ != setup()->upstream_tls) pool.clear();
  pooled_under_ = setup()->upstream_tls;
  pool.sweep(now);
  // An idle worker would otherwise keep a replaced policy in memory.
  gate.snapshot();
}

std::unique_ptr<Exchange> ShimDoor::make_exchange() {
  return std::make_unique<ProxyExchange>(*this);
}

}  // namespace edgelimit
