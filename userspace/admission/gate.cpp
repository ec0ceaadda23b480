#include "admission/gate.h"

#include "fleet/fleet.h"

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

bool Gate::denies(const Address& address) {
  const Policy& current = policy();
  const bool denied = current.listed(address, std::chrono::system_clock::now()) == Listed::denied &&
                      !current.config().limits.dry_run;
  if (denied) meter.add(Count::denied);
  return denied;
}

Holder Gate::holder_of(const Address& address, Instant now) {
  const Policy& current = policy();
  const Source source = Source::of(address, current.prefixes());
  if (current.listed(address, std::chrono::system_clock::now()).value_or(Listed::denied) !=
      Listed::denied) {
    return {Holder::Kind::trusted, source.key};
  }
  return bounded({Holder::Kind::anonymous, source.key}, current,
                 core.limiter.sources().is_known(source, now) ? customer_factor : 1);
}

Holder Gate::holder_of(const Principal& principal) {
  const Holder holder{Holder::Kind::principal, principal.id.hash};
  return principal.exempt ? holder : bounded(holder, policy(), customer_factor);
}

bool Gate::spare_if_balancer(const Address& peer, Instant now) {
  if (!core.proxies.is_unlisted_balancer(peer, now)) return false;
  // Longer than strikes are remembered, so that those earned meanwhile never come to a block.
  core.limiter.sources().mark_known(Source::of(peer, policy().prefixes()), 2 * source_minute, now);
  return true;
}

void Gate::release(std::vector<Ticket::Hold>& holds, Now now) {
  for (const Ticket::Hold& hold : holds) core.limiter.give_back(hold, now);
  holds.clear();
}

SourceTable::Standing Gate::strike(const Policy& policy, const Address& address,
                                   bool anonymous_refusal, Now now) {
  if (!policy.enforces() || policy.listed(address, now.wall)) return {};
  const Source source = Source::of(address, policy.prefixes());
  const SourceTable::Standing standing =
      core.limiter.sources().strike(source, anonymous_refusal, now.steady);
  meter.add(Count::strikes);
  if (!standing.newly_blocked) return standing;
  meter.add(Count::blocks);
  meter.add_block_event(address, standing.left, now.wall, "");
  if (core.fleet != nullptr) core.fleet->announce_block(source, standing.left);
  return standing;
}

void Gate::make_request_id(std::string& id) {
  id.resize(32);
  // Eight hex digits at a time: those above 9 carry when 6 is added, and become letters.
  for (std::size_t at = 0; at < id.size(); at += 16) {
    const std::uint64_t bits = random_();
    for (const int half : {0, 1}) {
      constexpr std::uint64_t ones = 0x0101010101010101;
      const std::uint64_t nibbles = bits >> 4 * half & 15 * ones;
      const std::uint64_t letters = (nibbles + 6 * ones) >> 4 & ones;
      const std::uint64_t digits = nibbles + '0' * ones + letters * ('a' - '0' - 10);
      std::memcpy(&id[at + 8 * static_cast<std::size_t>(half)], &digits, sizeof(digits));
    }
  }
}

}  // namespace edgelimit
