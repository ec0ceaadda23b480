#pragma once

#include <list>

#include "admission/holders.h"
#include "admission/worker_context.h"
#include "http/service.h"
#include "shim/abandoned_calls.h"
#include "shim/setup.h"
#include "shim/streaming_methods.h"
#include "upstream/pool_probe.h"
#include "upstream/private_link.h"

namespace edgelimit {

// One worker's reverse proxy.
class ShimService final : public HttpService {
 public:
  // What the service keeps for each connection.
  struct ConnectionState final : Peer::State {
    PrivateLink private_link;
    std::shared_ptr<const Principal> certificate;
  };

  ShimService(Loop& its_loop, WorkerContext& its_worker, const Published<ShimSetup>& setups)
      : loop(its_loop), worker(its_worker), setups_(setups) {}

  Timeouts timeouts() override;
  std::shared_ptr<const TlsServer> tls() override { return setup()->certificates.tls(); }
  bool is_trusted_proxy(const Address& address) override {
    return worker.policy().is_trusted_proxy(address);
  }
  Lane first_lane(const Peer& peer) override;
  Holder holder_of(const Peer& peer) override {
    return edgelimit::holder_of(peer.address, worker, loop.now());
  }
  bool takes_plain_http2() const override { return true; }
  bool expects_proxy_header() override { return setup()->config.proxy_protocol; }
  void on_missing_proxy_header(const Peer& peer) override;
  void on_unexpected_proxy_header(const Peer& peer, const Address& client) override;
  bool accept_peer(Peer& peer) override;
  void strike(const Peer& peer) override;
  void on_over_bound(const Peer& peer) override;
  void sweep(Instant now) override;
  void release_spare_sockets() override;

  // The connection's state, which is made when it is first needed.
  static ConnectionState& state_of(Peer& peer);

  const std::shared_ptr<const ShimSetup>& setup() { return setups_.get(); }
  // Null if two reloads have come since the pool was chosen, and the first removed it.
  std::shared_ptr<const UpstreamSetup> upstream_setup(const PoolSpec& spec) {
    const std::shared_ptr<const ShimSetup>& current = setup();
    return {current, current->find_pool(spec.name)};
  }

  Loop& loop;
  WorkerContext& worker;
  LinkPool pool;
  AbandonedCalls abandoned{loop, worker.shared.ledger};
  StreamingMethods streaming_methods;

 private:
  std::unique_ptr<Exchange> make_exchange() override;
  void maintain_queue(UpstreamQueue& queue, const PoolSpec& spec);
  void review_slow_clients(UpstreamQueue& queue, const PoolSpec& spec, Instant now);

  Published<ShimSetup>::Reader setups_;
  std::shared_ptr<const TlsClient> pooled_under_;
  std::list<PoolProbe> probes_;
};

}  // namespace edgelimit
