#include "monitor/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>

#include "base/dropped_log_lines.h"
#include "identity/rejection.h"

namespace edgelimit {
namespace {

using prometheus::MetricType;
using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// Each `add` belongs to the family that was begun last.
class Families {
 public:
  Families& counter(std::string_view name, std::string_view help) {
    return begin(name, help, MetricType::Counter);
  }
  Families& gauge(std::string_view name, std::string_view help) {
    return begin(name, help, MetricType::Gauge);
  }
  Families& begin(std::string_view name, std::string_view help, MetricType type) {
    families_.push_back({"edgelimit_" + std::string(name), std::string(help), type, {}});
    return *this;
  }

  prometheus::ClientMetric& add(auto value, Labels labels = {}) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    for (const auto& [name, text] : labels)
      metric.label.push_back({std::string(name), std::string(text)});
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
    return metric;
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void add_requests(Families& out, const Health& health) {
  Totals totals = health.totals;
  // Series that exist from the start let rate() see their first increase.
  for (const std::string_view rule : std::span(built_in_rule_names).first(2)) {
    for (const Outcome outcome : {Outcome::passed, Outcome::rejected})
      totals.requests[{std::string(rule), "", "", outcome}];
    totals.trips[{std::string(rule), "", "", Outcome::rejected}];
  }
  totals.requests[{"", "", "", Outcome::shed}];
  out.counter("requests_total",
              "Decided requests, each once, under the rule that decided it or else the tightest.");
  for (const auto& [series, count] : totals.requests) {
    out.add(count, {{"rule", series.rule},
                    {"route", series.route},
                    {"tier", series.tier},
                    {"outcome", name_of(series.outcome)}});
  }
  out.counter("rule_trips_total",
              "Requests that a rule refused or delayed, or would have in dry run.");
  for (const auto& [series, count] : totals.trips)
    out.add(count, {{"rule", series.rule}, {"outcome", name_of(series.outcome)}});
  out.counter("exemptions_total", "Exempt requests, by what exempted them.");
  for (std::size_t by = 1; by < exempt_by_names.size(); ++by)
    out.add(totals.exemptions.at(by), {{"by", exempt_by_names.at(by)}});
  out.counter("turned_away_total",
              "Requests and connections turned away for a reason other than a rate limit.");
  out.add(totals[Count::denied], {{"reason", "denied"}});
  out.add(totals[Count::overloaded], {{"reason", "overloaded"}});
  out.add(totals[Count::malformed], {{"reason", "malformed"}});
  out.add(totals[Count::unrouted], {{"reason", "no_pool"}});
  out.add(totals[Count::redirected], {{"reason", "redirected"}});
  out.add(totals[Count::too_many_connections], {{"reason", "too_many_connections"}});
  out.counter("rejected_tokens_total", "JWTs that gave no principal.");
  for (const std::string_view reason : rejection_names)
    out.add(totals.rejected_tokens[std::string(reason)], {{"reason", reason}});

  out.begin("request_duration_seconds",
            "From a request's head to the head of the upstream's answer.", MetricType::Histogram);
  for (const Outcome outcome : {Outcome::passed, Outcome::delayed}) {
    const Histogram& latency = totals.latency.at(outcome == Outcome::delayed ? 1 : 0);
    auto& histogram = out.add(0, {{"outcome", name_of(outcome)}}).histogram;
    histogram.sample_sum = std::chrono::duration<double>(latency.sum).count();
    for (std::size_t i = 0; i < latency.counts.size(); ++i) {
      histogram.sample_count += latency.counts.at(i);
      histogram.bucket.push_back(
          {histogram.sample_count,
           i < Histogram::bounds.size()
               ? std::chrono::duration<double>(Histogram::bounds.at(i)).count()
               : std::numeric_limits<double>::infinity()});
    }
  }
  out.counter("upstream_errors_total", "Requests that the upstream did not answer in full.");
  out.add(totals[Count::upstream_unreachable], {{"kind", "unreachable"}});
  out.add(totals[Count::upstream_timeout], {{"kind", "timeout"}});
  out.add(totals[Count::upstream_broken], {{"kind", "broken"}});
  out.counter("upstream_retries_total", "Requests sent again after a pooled connection failed.")
      .add(totals[Count::upstream_retries]);
}

// Shares of the upstream's time in the last 5 to 10 s. Only the operator's names become labels.
void add_upstream_time(Families& out, const Health& health) {
  const Traffic& traffic = health.traffic;
  const auto ratio = [&](Nanos time) {
    return Seconds(time) / std::max(traffic.all.upstream_time, 1ns);
  };
  const auto ratio_of = [&](TrafficBy by, const std::string& name) {
    const auto& table = traffic.by_name.at(static_cast<std::size_t>(by));
    const auto found = table.find(name);
    return found != table.end() ? ratio(found->second.upstream_time) : 0;
  };
  out.gauge("upstream_time_heaviest_ratio",
            "The greatest part of the upstream's time that any one has.");
  for (const TrafficBy by : {TrafficBy::tenant, TrafficBy::network, TrafficBy::route}) {
    Nanos most{};
    for (const auto& [name, counts] : traffic.by_name.at(static_cast<std::size_t>(by))) {
      if (name != anonymous_tenant) most = std::max(most, counts.upstream_time);
    }
    out.add(ratio(most), {{"by", name_of(by, traffic_by_names)}});
  }
  out.gauge("upstream_time_anonymous_ratio", "The part that anonymous clients have.")
      .add(ratio_of(TrafficBy::tenant, std::string(anonymous_tenant)));
  out.gauge("upstream_time_route_ratio",
            "The part that each declared route has, and all the rest.");
  double rest = ratio(traffic.all.upstream_time);
  for (const Route& route : health.policy->config().routes) {
    const double part = ratio_of(TrafficBy::route, route.name.text);
    if (part > 0) out.add(part, {{"route", route.name.text}});
    rest -= part;
  }
  out.add(std::max(rest, 0.0), {{"route", ""}});
}

// Returns a function that adds, for each pool, one figure from that part of its report.
template <class Part>
auto adder_for_each_pool(Families& out, const Health& health, Part PoolReport::* part) {
  return [&out, &health, part](auto figure) {
    for (const PoolReport& pool : health.pools)
      out.add(std::invoke(figure, pool.*part), {{"pool", pool.spec->name}});
  };
}

void add_pools(Families& out, const Health& health) {
  const auto each_pool = adder_for_each_pool(out, health, &PoolReport::overload);
  out.gauge("overload_limiting", "1 while requests must get a place to be sent upstream.");
  each_pool([](const OverloadReport& report) { return report.phase == OverloadPhase::limiting; });
  out.gauge("upstream_capacity", "The places that were last learnt; 0 before any overload.");
  each_pool([](const OverloadReport& report) { return std::floor(report.capacity); });
  out.gauge("upstream_in_progress", "Requests that hold a place.");
  each_pool(&OverloadReport::occupancy);
  out.gauge("upstream_long_polls", "Unanswered requests that hold none.");
  each_pool(&OverloadReport::parked);
  out.gauge("upstream_waiting", "Requests that wait for a place.");
  each_pool(&OverloadReport::waiting);
  out.counter("upstream_waits_total", "Requests that got a place after a wait.");
  each_pool(&OverloadReport::waited);
  out.counter("upstream_wait_seconds_total", "The time that they waited.");
  each_pool([](const OverloadReport& report) { return Seconds(report.waited_for).count(); });
  out.counter("overloads_total", "Times that limiting has begun.");
  each_pool(&OverloadReport::overloads);
  out.counter("overload_tests_total", "Times that a slow upstream was tested for a queue.");
  each_pool(&OverloadReport::queue_checks);
  out.counter("shed_total", "Requests that got no place in time.");
  for (const PoolReport& pool : health.pools) {
    for (std::size_t group = 0; group < sender_group_names.size(); ++group)
      out.add(pool.overload.shed.at(group),
              {{"pool", pool.spec->name}, {"who", sender_group_names.at(group)}});
  }
}

void add_slow_clients(Families& out, const Health& health) {
  const auto each_pool = adder_for_each_pool(out, health, &PoolReport::slow_clients);
  out.gauge("slow_transfers",
            "Uploads and downloads that have kept an upstream for over a second.");
  each_pool(&SlowClients::Report::transfers);
  out.counter("slow_transfers_ended_total", "Those that were ended, to free the upstream.");
  each_pool(&SlowClients::Report::ended);
  out.gauge("slow_clients_restrained",
            "Clients that are restrained for having had such transfers.");
  each_pool(&SlowClients::Report::restrained);
}

void add_servers(Families& out, const Health& health) {
  out.counter("upstream_requests_total",
              "Requests that reached a server, by how it dealt with them.");
  for (const PoolReport& pool : health.pools) {
    out.add(pool.answered, {{"pool", pool.spec->name}, {"result", "answered"}});
    out.add(pool.failed, {{"pool", pool.spec->name}, {"result", "failed"}});
  }
  out.gauge("upstream_servers", "The addresses of a pool's servers, by their state.");
  for (const PoolReport& pool : health.pools) {
    for (std::size_t state = 0; state < Backend::state_names.size(); ++state) {
      out.add(std::ranges::count(pool.servers, static_cast<Backend::State>(state),
                                 &PoolReport::Server::state),
              {{"pool", pool.spec->name}, {"state", Backend::state_names.at(state)}});
    }
  }
}

void add_penalties(Families& out, const Health& health) {
  out.counter("held_total", "Refusals that were held for a second.")
      .add(health.totals[Count::held]);
  out.counter("strikes_total", "Strikes against sources.").add(health.totals[Count::strikes]);
  out.counter("blocks_total", "Blocks earned on this node.").add(health.totals[Count::blocks]);
  out.gauge("blocked_sources", "Sources that are blocked now.").add(health.blocked_sources);
  out.counter("bans_total", "Bans earned on this node.").add(health.totals[Count::bans]);
  out.gauge("bans_in_force", "Bans that are being enforced now.").add(health.bans);
  out.counter("kernel_packets_total", "Packets to guarded ports.");
  for (std::size_t reason = 0; reason < health.packets.size(); ++reason) {
    out.add(health.packets.at(reason),
            {{"verdict", verdict_of_reason(reason)}, {"reason", reason_names.at(reason)}});
  }
  out.gauge("interface_attached", "Whether the program is on an interface that should have it.");
  for (const InterfaceStatus& each : health.interfaces) {
    out.add(each.mode.has_value(),
            {{"interface", printable(each.name)},
             {"mode", each.mode ? name_of(*each.mode, attach_mode_names) : "none"}});
  }
  out.gauge("syn_cookies", "Who answers a flood of SYNs on an interface: xdp, kernel or none.");
  for (const InterfaceStatus& each : health.interfaces)
    out.add(1, {{"interface", printable(each.name)}, {"by", each.cookies}});
}

void add_tables(Families& out, const Health& health) {
  const auto add_each = [&](auto field) {
    for (const auto& [name, usage] : health.tables) out.add(usage.*field, {{"table", name}});
  };
  out.gauge("table_used", "Slots that hold a live client.");
  add_each(&TableUsage::used);
  out.gauge("table_capacity", "Slots in all.");
  add_each(&TableUsage::capacity);
  out.counter("table_evictions_total", "Live clients forgotten to make room.");
  add_each(&TableUsage::evictions);
  out.counter("table_shared_total", "Requests counted in a shared spare, for want of a slot.");
  add_each(&TableUsage::shared);
}

void add_resources(Families& out, const Health& health) {
  const auto name = [](const ResourceReport& each) {
    return name_of(each.resource, resource_names);
  };
  const auto add_each = [&](auto field) {
    for (const ResourceReport& each : health.resources)
      out.add(each.usage.*field, {{"resource", name(each)}});
  };
  const auto add_by_holder = [&](auto field) {
    for (const ResourceReport& each : health.resources) {
      for (std::size_t kind = 0; kind < holder_kind_names.size(); ++kind) {
        out.add((each.census.*field).at(kind),
                {{"resource", name(each)}, {"holder", holder_kind_names.at(kind)}});
      }
    }
  };
  out.gauge("resource_used", "Bytes, descriptors or ports in use for clients.");
  add_each(&Ledger::Usage::used);
  out.gauge("resource_capacity", "What clients may use in all.");
  add_each(&Ledger::Usage::capacity);
  out.gauge("resource_scarce", "1 while clients are being turned away for want of it.");
  add_each(&Ledger::Usage::scarce);
  out.counter("resource_refusals_total", "Requests and connections that its shortage has cost.");
  add_each(&Ledger::Usage::refusals);
  out.gauge("resource_held", "What all holders of a kind hold.");
  add_by_holder(&Ledger::Census::total);
  out.gauge("resource_held_by_heaviest", "What the heaviest holder of a kind holds.");
  add_by_holder(&Ledger::Census::most);
  std::uint64_t shed = 0;
  for (const ResourceReport& each : health.resources) shed += each.usage.refusals;
  out.counter("connections_shed_total", "The sum of resource_refusals_total.").add(shed);
}

void add_processes(Families& out, const Health& health) {
  const ProcessReport& processes = health.processes;
  out.counter("restarts_total", "Restarts that were asked for.");
  out.add(processes.restarts, {{"result", "done"}});
  out.add(processes.failed_restarts, {{"result", "failed"}});
  out.counter("children_lost_total", "Child processes that ended unasked, with their connections.");
  out.add(processes.crashes, {{"cause", "crash"}});
  out.add(processes.hangs, {{"cause", "hang"}});
  out.gauge("children_finishing", "Earlier child processes that still have clients.")
      .add(processes.finishing);
  out.gauge("settings_waiting_for_restart", "Settings of the file that are not in force yet.")
      .add(health.waiting_for_restart.size());
}

}  // namespace

std::string render_metrics(const Health& health, const Vitals& vitals, const SharedState& shared) {
  Families out;
  out.gauge("info", "The program's and the policy's versions.")
      .add(1, {{"version", EDGELIMIT_VERSION}, {"policy", health.policy_version}});
  out.gauge("problems", "Problems that status lists.").add(health.problems.size());
  out.gauge("enforcing", "0 while limits are off or in dry run.").add(health.policy->enforces());
  add_requests(out, health);
  add_pools(out, health);
  add_slow_clients(out, health);
  add_servers(out, health);
  add_upstream_time(out, health);
  add_penalties(out, health);
  add_tables(out, health);
  add_processes(out, health);
  out.gauge("connections", "Open connections of clients and hook callers.")
      .add(vitals.open_connections());
  add_resources(out, health);
  out.counter("failed_allocations_total", "Connections ended because an allocation failed.")
      .add(shared.ledger.failed_allocations());
  out.gauge("waiting_requests", "Requests that are waiting now.");
  out.add(shared.held.load(), {{"why", "held"}});
  out.add(shared.delayed.load(), {{"why", "delayed"}});
  out.counter("access_log_lost_total", "Lines that could not be written.")
      .add(health.log_lines_lost);
  out.counter("log_lost_total", "Lines of the daemon's own log that nothing was reading.")
      .add(dropped_log_lines.load());
  const FleetStatus fleet = health.fleet.value_or(FleetStatus{});
  out.gauge("fleet_degraded", "1 while fleet limits cannot be had from Redis.")
      .add(!fleet.problem.empty());
  out.gauge("fleet_nodes", "Nodes last seen; 0 with no fleet.").add(fleet.nodes.size());
  out.counter("fleet_commands_total", "Scripts run on Redis.").add(fleet.commands);
  out.counter("fleet_admitted_alone_total", "Requests admitted on this node's share.")
      .add(fleet.admitted_alone);
  return out.text();
}

}  // namespace edgelimit
