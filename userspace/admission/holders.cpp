#include "admission/holders.h"

namespace edgelimit {
namespace {

constexpr std::int64_t mib = 1 << 20;

// A principal or a known source may hold more than any other source. Anyone may share a known
// source, and nobody needs many heads of an unusual size, so those it may not.
Holder bounded(Holder holder, const Policy& policy) {
  if (!policy.enforces()) return holder;
  const bool principal = holder.kind == Holder::Kind::principal;
  const bool customer = principal || holder.known;
  const std::int64_t connections = policy.config().shim.max_connections_per_source;
  if (connections != 0) holder.max_connections = customer ? 16 * connections : connections;
  holder.max_buffered = customer ? 256 * mib : 64 * mib;
  holder.max_large_heads = principal ? 64 * mib : 4 * mib;
  return holder;
}

}  // namespace

Holder holder_of(const Address& address, WorkerContext& worker, Instant now) {
  const Policy& policy = worker.policy();
  const Source source = Source::of(address, policy.prefixes());
  const std::optional<Listed> listed = policy.listed(address, std::chrono::system_clock::now());
  if (listed && listed != Listed::denied) return {Holder::Kind::trusted, source.key};
  const bool known = worker.shared.limiter.sources().is_known(source, now);
  return bounded({.key = source.key, .known = known}, policy);
}

Holder holder_of(const Principal& principal, const Policy& policy) {
  const Holder holder{Holder::Kind::principal, principal.id.hash};
  return principal.exempt ? holder : bounded(holder, policy);
}

}  // namespace edgelimit
