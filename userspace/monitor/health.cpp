#include "monitor/health.h"

#include <fmt/format.h>

#include "monitor/overload_problems.h"

namespace edgelimit {
namespace {

std::vector<PoolReport> pools_of(const Snapshot& snapshot, const ShimSetup& shim, Instant now) {
  std::vector<PoolReport> pools;
  for (const PoolSpec& spec : snapshot.policy->config().shim.pools) {
    PoolReport& pool = pools.emplace_back(PoolReport{&spec, snapshot.queue_of(spec).report()});
    const UpstreamSetup* setup = shim.find_pool(spec.name);
    if (setup == nullptr) continue;
    pool.slow_clients = setup->slow_clients->report();
    pool.answered = setup->upstreams->totals().answered;
    pool.failed = setup->upstreams->totals().failed;
    for (const auto& backend : setup->upstreams->backends()) {
      const Backend::State state = backend->state(now);
      pool.servers.push_back({backend->name(), state, backend->in_progress(),
                              state == Backend::State::up ? "" : backend->trouble()});
    }
  }
  return pools;
}

}  // namespace

Timeline::Reading read_for_timeline(Manager& manager) {
  SharedState& shared = manager.shared();
  Timeline::Reading reading{Now::read().steady};
  for (Meter* meter : shared.telemetry.meters()) meter->add_to(reading.activity);
  if (const Guard* guard = manager.tables().guard()) reading.packets = guard->maps().totals();
  const std::shared_ptr<const Snapshot> snapshot = shared.snapshots.get();
  for (const PoolSpec& spec : snapshot->policy->config().shim.pools)
    reading.pools[spec.name] = snapshot->queue_of(spec).report();
  return reading;
}

Health Health::of(Manager& manager, Nanos patience) {
  Health health;
  static_cast<Summary&>(health) = *manager.summary(patience);
  SharedState& shared = manager.shared();
  health.totals = shared.telemetry.totals();
  health.log_lines_lost =
      manager.access_log().lines_lost() + health.totals[Count::log_lines_dropped];
  if (Fleet* fleet = manager.fleet()) health.fleet = fleet->status();

  const Now now = Now::read();
  health.snapshot = shared.snapshots.get();
  health.pools = pools_of(*health.snapshot, *manager.shim_setups().published().get(), now.steady);
  health.traffic = shared.telemetry.traffic(now.steady);
  add_overload_problems(health, now.steady);
  for (const Resource resource : all_resources) {
    health.resources.push_back(
        {resource, shared.ledger.usage(resource, now.steady), shared.ledger.census(resource)});
    if (health.resources.back().usage.scarce)
      health.problems.push_back(problem_in(health.resources.back(), health.policy->prefixes()));
  }
  std::ranges::move(shared.proxies.problems(now.steady), std::back_inserter(health.problems));
  const Limiter::Tables& tables = shared.limiter.tables();
  health.blocked_sources = tables.sources.count_blocked(now.steady);
  const auto add = [&](std::string_view name, std::string_view setting, const TableUsage& usage) {
    health.tables.emplace_back(name, usage);
    if (usage.full) {
      health.problems.push_back(fmt::format(
          "the {} table is full and forgets its lightest clients; raise limits.{}", name, setting));
    }
  };
  const auto usage_of = [&](CounterTable& table) {
    return table.usage(shared.limiter.tick_for(table, now));
  };
  add("sources", "max_sources", tables.sources.usage(now.steady));
  add("principals", "max_principals", usage_of(tables.principals));
  add("rules", "max_rule_counters", usage_of(tables.rules));
  add("quotas", "max_rule_counters", usage_of(tables.quotas));
  add("in_progress", "max_rule_counters", usage_of(tables.in_progress));
  if (health.policy->has_bans()) {
    health.bans = shared.bans->count_in_force(*health.policy, now.wall);
    if (health.tables.emplace_back("bans", shared.bans->table.usage(now.wall)).second.full) {
      health.problems.emplace_back(
          "the bans table is full, so some offenders are only limited; raise "
          "limits.max_rule_counters");
    }
  }
  return health;
}

}  // namespace edgelimit
