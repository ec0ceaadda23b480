#include "admission/recorder.h"

#include "telemetry/access_record.h"

namespace edgelimit {
namespace {

std::string_view id_of(const Principal* principal) {
  return principal != nullptr ? std::string_view(principal->id.text) : "";
}

std::string_view rule_of(const Decision& decision) {
  return decision.rule != nullptr ? std::string_view(decision.rule->name) : "";
}

}  // namespace

void Recorder::record_decision(const Request& request, const Policy& policy, const Facts& facts,
                               const Plan& plan, const Decision& decision, Now now) {
  const Principal* principal = facts.principal;
  const bool overloaded = decision.action == Action::overloaded;
  if (overloaded) {
    worker_.meter.add(Count::overloaded);
  } else {
    worker_.meter.count_request(plan, decision.rule, principal, decision.outcome);
  }
  if (decision.action == Action::refuse || decision.outcome == Outcome::rejected_dry_run)
    add_refusal_event(request, facts, decision, now);
  if (policy.config().daemon.access_log.empty()) return;
  logged_.principal = id_of(principal);
  logged_.tenant = principal != nullptr ? principal->tenant.text : "";
  logged_.tier = principal != nullptr ? principal->tier : "";
  logged_.route = plan.route != nullptr ? plan.route->name.text : "";
  logged_.rule = rule_of(decision);
  logged_.outcome = overloaded ? "" : name_of(decision.outcome);
}

void Recorder::add_refusal_event(const Request& request, const Facts& facts,
                                 const Decision& decision, Now now) {
  worker_.meter.add_event([&](Event& event) {
    constexpr std::size_t longest = 256;
    event.type =
        decision.action == Action::refuse ? Event::Type::refusal : Event::Type::dry_run_refusal;
    event.time = now.wall;
    event.address = facts.address;
    event.principal = id_of(facts.principal);
    event.rule = rule_of(decision);
    event.request_id = request.id;
    event.method = request.method.substr(0, longest);
    event.path = request.path.substr(0, longest);
    event.wait = std::max(decision.retry_at - now.steady, 0ns);
  });
}

void Recorder::record_turned_away(const Request& request, Action action) {
  if (!request.is_real()) return;
  Count count = Count::overloaded;
  if (action == Action::deny) count = Count::denied;
  if (action == Action::malformed) count = Count::malformed;
  // The only refusal that needs no rule is for holding too much.
  if (action == Action::refuse) count = Count::hoarded_connections;
  worker_.meter.add(count);
}

void Recorder::record_end(const Request& request, const Ending& ending, Clock clock) {
  if (!request.is_real() || worker_.policy().config().daemon.access_log.empty()) return;
  const Now now = clock();
  const Nanos duration = now.steady - ending.started;
  worker_.meter.log(to_json_line({now.wall - duration, request.id, name_of(request.via, via_names),
                                  request.address.value_or(Address{}), logged_.principal,
                                  logged_.tenant, logged_.tier, request.method, request.host,
                                  request.path, ending.status, ending.upstream_status, duration,
                                  logged_.route, logged_.rule, logged_.outcome}));
  logged_ = {};
}

}  // namespace edgelimit
