#include "base/error.h"
#include "control/service/operations.h"
#include "manage/usage_report.h"

namespace edgelimit::operations {
namespace {

const Rule& quota_named(const Policy& policy, const std::string& name) {
  for (const Rule* rule : policy.rules()) {
    if (iequals(rule->name, name) && counts_usage(*rule)) return *rule;
  }
  throw Error("there is no quota rule {}", quote(name));
}

// With the tier and billing day of its key. A tenant has those of its key with the highest limit.
Principal customer_named(const api::AdjustUsageRequest& request, const Rule& rule,
                         const Keys& keys) {
  Principal customer{Name(request.principal())};
  if (const auto keyed = keys.find_principal(request.principal())) customer = *keyed;
  if (!request.tenant().empty()) customer.tenant = Name(request.tenant());
  if (!request.principal().empty()) return customer;
  const std::vector<KeyRecord> records = keys.of_customer(customer);
  const auto highest = std::ranges::max_element(
      records, {}, [&](const KeyRecord& each) { return permits_for(rule, &each.key.principal); });
  if (highest != records.end()) customer.tier = highest->key.principal.tier;
  customer.billing_day = billing_day_of(records).value_or(0);
  return customer;
}

// What one account has used in the running period, on all nodes.
std::int64_t used_by(Manager& manager, const Rule& rule, const NamedCounter& named) {
  const Principal& customer = named.principal;
  const UsageQuery query{.rule = rule.name,
                         .principal = rule.key.has(key_parts::principal) ? customer.id.text : "",
                         .tenant = rule.key.has(key_parts::tenant) ? customer.tenant.text : ""};
  std::string text;
  append_escaped(text, named.text());
  for (const UsageLine& line : report_usage(
           manager.accounts(), rule.fleet ? manager.fleet() : nullptr, query, Now::read().wall)) {
    if (line.name.key_text() == text) return line.used;
  }
  return 0;
}

}  // namespace

void show_usage(Manager& manager, const api::UsageRequest& request, RowSink& sink) {
  UsageQuery query{request.period(), request.rule(), request.principal(), request.tenant()};
  const std::shared_ptr<const Policy> policy = manager.policy();
  for (const Rule* rule : policy->rules()) {
    if (iequals(rule->name, query.rule)) query.rule = rule->name;
  }
  Fleet* fleet = request.local() ? nullptr : manager.fleet();
  for (const UsageLine& line : report_usage(manager.accounts(), fleet, query, Now::read().wall)) {
    if (!sink.is_open()) return;
    api::UsageRow& row = *sink.next().add_usage();
    row.set_period(line.period);
    row.set_rule(printable(line.name.rule));
    row.set_tenant(printable(line.name.tenant));
    row.set_principal(printable(line.name.principal));
    row.set_parts(printable(line.name.parts));
    row.set_used(line.used);
    row.set_limit(line.limit);
    row.set_debt(std::max<std::int64_t>(line.used - line.limit, 0));
    row.set_starts(iso_time(line.starts));
    row.set_ends(iso_time(line.ends));
    row.set_scope(std::string(scope_of(line.fleet, fleet != nullptr)));
  }
}

std::string_view scope_of(bool is_fleet_wide, bool has_whole_figure) {
  if (!is_fleet_wide) return "node";
  return has_whole_figure ? "fleet" : "part";
}

api::Receipt adjust_usage(Manager& manager, const std::string& who,
                          const api::AdjustUsageRequest& request) {
  constexpr std::int64_t most = 1'000'000'000'000;
  if (request.amount() > most || request.amount() < -most)
    throw Error("the amount may be {} at most", most);
  const std::shared_ptr<const Policy> policy = manager.policy();
  const Rule& rule = quota_named(*policy, request.rule());
  const NamedCounter named(rule, customer_named(request, rule, manager.registry().keys),
                           request.parts());
  if (!has_account(rule, &named.principal)) {
    throw Error("rule {} keeps no account for that; give --principal or --tenant, as its key needs",
                quote(rule.name));
  }
  const auto is_route = [&](const Route& route) { return route.name == *named.route(); };
  if (!named.text().ends_with(request.parts()) ||
      (named.route() != nullptr && std::ranges::none_of(policy->config().routes, is_route))) {
    throw Error(R"({} is not the rest of that rule's key, as "usage" shows it)",
                quote(request.parts()));
  }
  if (rule.fleet) manager.healthy_fleet();
  Limiter& limiter = manager.shared().limiter;
  Demand demand{&rule, permits_for(rule, &named.principal), 0, named.route()};
  const Now now = Now::read();
  limiter.open_account(named.facts, demand, now);
  if (demand.account == nullptr) throw Error("there is no room for another account");
  const std::int64_t before = used_by(manager, rule, named);
  const std::int64_t after = request.amount() + (request.relative() ? before : 0);
  if (after < 0) throw Error("only {} has been used; nothing was changed", before);

  const std::string what = fmt::format(
      "{} {}: {} -> {}{}", rule.name, printable(named.text()), before, after,
      request.reason().empty() ? "" : fmt::format(" ({})", parse_name(request.reason())));
  api::Receipt receipt;
  // The history comes first, so that no change is made without its old value on record.
  receipt.set_revision(
      manager.call([&] { return manager.committer().record(who, "usage adjust " + what); }));
  limiter.amend(demand.key, after - before, now.wall, now);
  manager.store_usage();
  receipt.set_summary(printable(what));
  if (before == 0) receipt.add_notes("that account had used nothing; check that its name is right");
  return receipt;
}

}  // namespace edgelimit::operations
