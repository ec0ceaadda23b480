#include "shim/usage_answer.h"

#include <boost/json/serialize.hpp>

#include "admission/usage_demands.h"

namespace edgelimit {

std::string usage_document(const Admission& admission, const Principal& principal, WallTime now) {
  namespace json = boost::json;
  const auto text_or_null = [](std::string_view text) {
    std::string escaped;
    append_escaped(escaped, text);
    return text.empty() ? json::value() : json::value(escaped);
  };
  json::array quotas;
  for (const Demand& demand : admission.plan().demands) {
    if (demand.role != Role::reader || demand.account == nullptr) continue;
    const Reading& reading = demand.reading;
    json::object quota{
        {"rule", demand.rule->name},
        {"per", name_of(demand.rule->limit.period, period_names)},
        {"limit", demand.permits},
        {"used", demand.used},
        {"remaining", reading.remaining},
        {"resets", iso_time(std::chrono::round<std::chrono::minutes>(now + reading.reset))}};
    if (demand.route != nullptr) quota["route"] = demand.route->text;
    // The figure may lack what other nodes have counted lately.
    if (demand.heard == Heard::silence) quota["partial"] = true;
    quotas.emplace_back(std::move(quota));
  }
  const Policy& policy = admission.policy();
  constexpr std::size_t max_listed_rules = 64;
  json::array rates;
  for (const RuleSpec& spec : policy.config().rules) {
    if (rates.size() == max_listed_rules) break;
    if (!counts_usage(spec.rule) && is_customers_rule(spec, principal))
      rates.emplace_back(
          json::object{{"rule", spec.rule.name}, {"limit", describe(spec.rule.limit)}});
  }
  return json::serialize(json::object{{"principal", text_or_null(principal.id.text)},
                                      {"tenant", text_or_null(principal.tenant.text)},
                                      {"tier", text_or_null(principal.tier)},
                                      {"per_minute", policy.limit_for(principal)},
                                      {"quotas", std::move(quotas)},
                                      {"rate_limits", std::move(rates)}});
}

}  // namespace edgelimit
