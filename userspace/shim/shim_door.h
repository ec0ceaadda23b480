#pragma once

#include "admission/gate.h"
#include "http/door.h"
#include "shim/private_link.h"

namespace edgelimit {

// One worker's reverse proxy.
class ShimDoor final : public Door {
 public:
  // What the door keeps for each connection.
  struct Visitor final : Peer::State {
    PrivateLink private_link;
    std::shared_ptr<const Principal> certificate;
  };

  ShimDoor(Loop& its_loop, Gate& its_gate, const Published<ShimSetup>& setups)
      : loop(its_loop), gate(its_gate), setups_(setups) {}

  Timeouts timeouts() override;
  std::shared_ptr<const TlsServer> tls() override { return setup()->tls; }
  bool is_trusted_proxy(const Address& address) override {
    return gate.policy().is_trusted_proxy(address);
  }
  Lane first_lane(const Peer& peer) override;
  Holder holder_of(const Peer& peer) override { return gate.holder_of(peer.address, loop.now()); }
  bool expects_proxy_header() override { return setup()->config.proxy_protocol; }
  void on_missing_proxy_header(const Peer& peer) override;
  void on_unexpected_proxy_header(const Peer& peer, const Address& client) override;
  bool welcome(Peer& peer) override;
  void strike(const Peer& peer) override;
  void on_hoarding(const Peer& peer) override;
  void sweep(Instant now) override;
  void release_spare_sockets() override { pool.shrink(); }

  // Made when it is first needed.
  static Visitor& visitor_of(Peer& peer);

  const std::shared_ptr<const ShimSetup>& setup() { return setups_.get(); }

  Loop& loop;
  Gate& gate;
  LinkPool pool;

 private:
  std::unique_ptr<Exchange> make_exchange() override;

  Published<ShimSetup>::Reader setups_;
  std::shared_ptr<const TlsClient> pooled_under_;
};

}  // namespace edgelimit
