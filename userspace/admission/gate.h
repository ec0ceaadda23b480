#pragma once

#include <random>

#include "admission/proxy_watch.h"
#include "base/published.h"
#include "identity/identifier.h"
#include "identity/path_readings.h"
#include "resources/ledger.h"
#include "telemetry/telemetry.h"

namespace edgelimit {

class Fleet;

struct Snapshot {
  std::shared_ptr<const Policy> policy;
  std::shared_ptr<const Identifier> identifier;
};

// What every front door, on every thread, shares.
struct Core {
  explicit Core(Limiter& its_limiter) : limiter(its_limiter) {}

  Limiter& limiter;
  Fleet* fleet = nullptr;
  Published<Snapshot> snapshots;
  Telemetry telemetry;
  Ledger ledger;
  ProxyWatch proxies;
  std::atomic<std::uint32_t> held{0};
  std::atomic<std::uint32_t> delayed{0};
};

// One thread's way into the core.
class Gate {
 public:
  explicit Gate(Core& its_core)
      : core(its_core), meter(core.telemetry.add_meter()), snapshots_(core.snapshots) {}

  // Both are valid until the next call of either.
  const std::shared_ptr<const Snapshot>& snapshot() { return snapshots_.get(); }
  const Policy& policy() { return *snapshot()->policy; }

  // Whether the deny list turns the address away. If so, that is counted.
  bool denies(const Address& address);
  // Under whom the ledger counts what a client holds, and its bounds.
  Holder holder_of(const Address& address, Instant now);
  Holder holder_of(const Principal& principal);
  // True for a private peer that forwards for many though it is not trusted. It is marked as known,
  // so that the kernel does not block it and all its clients.
  bool spare_if_balancer(const Address& peer, Instant now);

  void release(std::vector<Ticket::Hold>& holds, Now now);

  // Counts a strike, and announces a block if that earns one. Proxies and allowed hosts get none.
  SourceTable::Standing strike(const Policy& policy, const Address& address, bool anonymous_refusal,
                               Now now);

  void make_request_id(std::string& id);

  Core& core;
  Meter& meter;
  PathReadings paths;

 private:
  Published<Snapshot>::Reader snapshots_;
  std::mt19937_64 random_{DigestHash{}(random_digest())};
};

}  // namespace edgelimit
