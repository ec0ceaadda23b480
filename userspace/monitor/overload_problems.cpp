#include "monitor/overload_problems.h"

#include <fmt/format.h>

#include <numeric>

namespace edgelimit {
namespace {

std::string heaviest_tenant(const Traffic& traffic) {
  const auto& tenants = traffic.by_name[static_cast<std::size_t>(TrafficBy::tenant)];
  const auto most = std::ranges::max_element(
      tenants, {}, [](const auto& each) { return each.second.upstream_time; });
  if (most == tenants.end() || traffic.all.upstream_time == 0ns) return {};
  return fmt::format(
      "; {} {}% of its time",
      most->first == anonymous_tenant ? "anonymous clients have" : most->first + " has",
      100 * most->second.upstream_time / traffic.all.upstream_time);
}

void add_problems_of(const PoolReport& pool, Health& health, Instant now) {
  const OverloadReport& report = pool.overload;
  const std::string upstream = pool.spec->description();
  // Upstream time is tallied for all pools together.
  const std::string heaviest = health.pools.size() == 1 ? heaviest_tenant(health.traffic) : "";
  if (report.is_shedding(now)) {
    health.problems.push_back(
        fmt::format(R"({} is overloaded, so {} being shed{}; see "top", or add capacity)", upstream,
                    report.last_customer_shed > now - 10s ? "customers' requests are"
                                                          : "anonymous requests are",
                    heaviest));
  } else if (report.last_shed > now - 10min) {
    health.warnings.push_back(fmt::format(
        "{} was overloaded until {} s ago; {} requests have been shed since the start", upstream,
        (now - *report.last_shed) / 1s, std::reduce(report.shed.begin(), report.shed.end())));
  }
  if (report.last_unheeded > now - 2s) {
    health.problems.push_back(
        fmt::format("{} seems overloaded, and nothing is shed while limits.dry_run is true{}",
                    upstream, heaviest));
  }
}

void add_slow_client_problems(const PoolReport& pool, Health& health, Instant now) {
  const SlowClients::Report& report = pool.slow_clients;
  if (report.restrained == 0 && !report.restrains_anonymous_uploads) return;
  const bool hits_customers = report.last_customer_ended > now - 10s;
  (hits_customers ? health.problems : health.warnings)
      .push_back(fmt::format(
          "{} was held up by slow uploads or downloads{}; clients restrained: {}{}; "
          "transfers ended since the start: {}",
          pool.spec->description(), hits_customers ? ", and a customer's were ended" : "",
          report.restrained,
          report.restrains_anonymous_uploads ? ", and all anonymous uploads" : "", report.ended));
}

}  // namespace

void add_overload_problems(Health& health, Instant now) {
  for (const PoolReport& pool : health.pools) {
    add_problems_of(pool, health, now);
    add_slow_client_problems(pool, health, now);
  }
}

}  // namespace edgelimit
