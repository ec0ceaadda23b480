#include "policy/version.h"

#include <fmt/format.h>

#include <bit>

#include "config/settings.h"

namespace edgelimit {

std::string version_of(const Policy& policy) {
  const Config& config = policy.config();
  std::string text;
  for (const Setting& setting : all_settings()) {
    if (setting.changes == Setting::Changes::at_run_time || setting.name.starts_with("clients.") ||
        (setting.name.starts_with("limits.") && setting.changes == Setting::Changes::on_reload)) {
      text += setting.access.show(config) + '\n';
    }
  }
  const auto add_paths = [&](const std::vector<PathPattern>& paths) {
    for (const PathPattern& path : paths) text += path.text();
  };
  for (const Route& route : config.routes) {
    text += fmt::format("{} {} {}", route.name.text, route.cost, fmt::join(route.methods, ","));
    add_paths(route.paths);
  }
  for (const auto& [rule, match, where] : config.rules) {
    text += fmt::format(
        "{} {} {} {} {} {} {} {} {} {} {} {} {}", rule.name, describe(rule.limit), rule.limit.delay,
        std::bit_cast<unsigned>(rule.key), rule.ipv4_prefix, rule.ipv6_prefix,
        fmt::format("{}{}{}", rule.dry_run, rule.fleet, rule.fails_closed),
        fmt::join(rule.failure_statuses, ","), fmt::join(match.routes, ","),
        fmt::join(match.methods, ","), fmt::join(match.hosts, ","), fmt::join(match.tiers, ","),
        match.authenticated ? fmt::to_string(*match.authenticated) : "");
    add_paths(match.paths);
  }
  for (const Override& each : config.overrides)
    text += fmt::format("{} {} {}", each.principal, each.tier, each.per_minute);
  for (const Exemption& each : config.exemptions) text += each.target + iso_time(each.expires);
  std::uint64_t sum = fingerprint(text);
  for (const KeyRecord& record : policy.keys()) {
    const auto& [id, tenant, tier, exempt] = record.key->principal;
    std::uint64_t hash = DigestHash{}(*record.digest);
    for (const std::uint64_t part :
         {id.hash, tenant.hash, std::uint64_t{tier_tag(tier)}, std::uint64_t{exempt},
          static_cast<std::uint64_t>(record.key->expires.time_since_epoch() / 1s)}) {
      hash = el_hash(hash, part);
    }
    sum += record.revoked ? 0 : hash;
  }
  for (const auto& [network, listing] : policy.lists().entries())
    sum += NetworkHash{}(network) * (1 + static_cast<unsigned>(listing.as));
  return fmt::format("{:08x}", el_hash(sum, 0) >> 32);
}

}  // namespace edgelimit
