#include "admission/holders.h"

namespace edgelimit {
namespace {

// A principal or a known source may hold this many times as much as any other source.
constexpr std::int64_t customer_factor = 16;

Holder bounded(Holder holder, const Policy& policy, std::int64_t factor) {
  constexpr std::int64_t buffered_per_source = 12 << 20;
  if (!policy.enforces()) return holder;
  const std::int64_t connections = policy.config().shim.max_connections_per_source;
  if (connections != 0) holder.max_connections = factor * connections;
  holder.max_buffered = factor * buffered_per_source;
  return holder;
}

}  // namespace

Holder holder_of(const Address& address, WorkerContext& worker, Instant now) {
  const Policy& policy = worker.policy();
  const Source source = Source::of(address, policy.prefixes());
  const std::optional<Listed> listed = policy.listed(address, std::chrono::system_clock::now());
  if (listed && listed != Listed::denied) return {Holder::Kind::trusted, source.key};
  const bool known = worker.shared.limiter.sources().is_known(source, now);
  return bounded({Holder::Kind::anonymous, source.key}, policy, known ? customer_factor : 1);
}

Holder holder_of(const Principal& principal, const Policy& policy) {
  const Holder holder{Holder::Kind::principal, principal.id.hash};
  return principal.exempt ? holder : bounded(holder, policy, customer_factor);
}

}  // namespace edgelimit
