#include "admission/planner.h"

#include "admission/usage_demands.h"

namespace edgelimit {
namespace {

void assign_lowered(std::string& out, std::string_view text) {
  out.resize(text.size());
  std::ranges::transform(text, out.begin(), to_lower);
}

std::string_view bare_host(std::string_view host) {
  host = host.substr(0, host.find(':', host.starts_with('[') ? host.find(']') : 0));
  while (host.ends_with('.')) host.remove_suffix(1);
  return host;
}

void leave_out_body_rules(std::vector<Demand>& demands) {
  std::erase_if(demands,
                [](const Demand& demand) { return demand.rule->key.needs() == Needs::body; });
}

// A hook never sees the response, so it cannot count requests in progress, bytes or failures.
void adapt_to_hook(std::vector<Demand>& demands) {
  leave_out_body_rules(demands);
  std::erase_if(demands,
                [](const Demand& demand) { return !spends_permits(demand.rule->limit.kind); });
  for (Demand& demand : demands) {
    if (demand.role == Role::attempt) demand.role = Role::onlooker;
  }
}

}  // namespace

void Planner::make_plan(const Policy& policy, SourceTable& sources, const Input& input,
                        Facts& facts) {
  const Request& request = input.request;
  assign_lowered(method_, request.method);
  assign_lowered(host_, bare_host(request.host));
  facts.principal = input.principals.empty() ? nullptr : input.principals.front();
  const MatchInput matched{input.readings, method_, host_, facts.principal, request.is_forwarded};
  if (input.principals.size() > 1) {
    policy.plan_for_all(input.principals, matched, facts, input.now.wall, plan_);
  } else {
    policy.plan(matched, facts, input.now.wall, plan_);
  }
  if (request.preflight && sources.is_known(facts.source, input.now.steady))
    policy.widen_for_known_source(plan_);
  if (request.via == Via::http_hook || request.via == Via::grpc_hook || request.explains_hook)
    adapt_to_hook(plan_.demands);
  if (request.via == Via::replay) leave_out_body_rules(plan_.demands);
  if (request.reads_usage) ask_for_usage(policy, input.principals, plan_.demands);
  if (request.cost == 0) return;
  // One more than the limit is refused like any greater cost, and cannot overflow.
  for (Demand& demand : plan_.demands) {
    if (demand.role == Role::counted || demand.role == Role::recorded)
      demand.cost = std::min(request.cost, demand.permits + 1);
  }
}

BodyNeed Planner::body_need() const {
  BodyNeed need = BodyNeed::none;
  for (const Demand& demand : plan_.demands) {
    if (demand.rule->key.needs() == Needs::body)
      need = std::max(need, demand.rule->dry_run || demand.role == Role::recorded
                                ? BodyNeed::dry_run
                                : BodyNeed::enforced);
  }
  return need;
}

void Planner::clear() {
  // The next request would be charged for the room.
  constexpr std::size_t most_kept = 32;
  plan_.demands.clear();
  if (plan_.demands.capacity() > most_kept) plan_.demands.shrink_to_fit();
  plan_.route = nullptr;
  plan_.upstream = {};
  plan_.exempt_by = ExemptBy::nothing;
}

}  // namespace edgelimit
