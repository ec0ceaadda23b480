#include "policy/rule_index.h"

#include <limits>
#include <utility>

#include "config/match.h"
#include "policy/path_index.h"

namespace edgelimit {
namespace {

// "*.example.com" is filed as ".example.com", which is a suffix of the hosts that it covers.
std::string filed_host(std::string_view pattern) {
  return std::string(pattern.substr(pattern.starts_with('*') ? 1 : 0));
}

// Calls `visit` with the host and then each suffix that starts at a dot, until it returns true.
// It leaves out those of more than `longest` bytes, or a host of many dots would cost their square.
template <class Visit>
void for_each_suffix(std::string_view host, std::size_t longest, Visit visit) {
  std::size_t at = host.size() <= longest ? 0 : host.find('.', host.size() - longest);
  while (at < host.size() && !visit(host.substr(at))) at = host.find('.', at + 1);
}

bool fits_apart_from_path(const Match& match, const MatchInput& input,
                          const std::vector<std::size_t>& routes) {
  return fits_client_and_site(match, input) && empty_or_any(match.routes, [&](std::size_t route) {
           return std::ranges::count(routes, route) > 0;
         });
}

enum Part : std::uint8_t { path_part, route_part, host_part, tier_part, method_part, part_count };

std::array<std::vector<std::string>, part_count> values_of(const Match& match) {
  std::array<std::vector<std::string>, part_count> values;
  for (const PathPattern& pattern : match.paths) values[path_part].push_back(pattern.text());
  for (const std::size_t route : match.routes) values[route_part].push_back(std::to_string(route));
  for (const std::string& host : match.hosts) values[host_part].push_back(filed_host(host));
  values[tier_part] = match.tiers;
  values[method_part] = match.methods;
  if (std::ranges::count(match.methods, "get") > 0) values[method_part].emplace_back("head");
  return values;
}

// Whether `fits_apart_from_path` holds for every request. A field that it checks belongs here too.
bool is_only_paths(const Match& match) {
  return !match.paths.empty() && match.routes.empty() && match.methods.empty() &&
         match.hosts.empty() && match.tiers.empty() && !match.authenticated;
}

}  // namespace

bool fits_client_and_site(const Match& match, const MatchInput& input) {
  const Principal* principal = input.principal;
  return match.authenticated.value_or(principal != nullptr) == (principal != nullptr) &&
         has_method(match.methods, input.method) &&
         empty_or_any(
             match.tiers,
             [&](const std::string& tier) { return principal && principal->tier == tier; }) &&
         empty_or_any(match.hosts,
                      [&](std::string_view host) { return fits_host(host, input.host); });
}

RuleIndex::RuleIndex(const Config& config)
    : config_(config),
      paths_(std::make_unique<PathIndex>()),
      required_patterns_(config.rules.size()),
      needs_checking_(config.rules.size()),
      by_route_(config.routes.size()) {
  for (const PathPattern& path : config.limits.paths) uses_of(path).default_policy = true;
  for (const PathPattern& path : config.limits.exempt_paths) uses_of(path).exempt = true;
  for (std::size_t i = 0; i < config.routes.size(); ++i) {
    for (const PathPattern& path : config.routes[i].paths) uses_of(path).routes.push_back(i);
  }
  file_rules();
  paths_->finish();
  uses_.resize(paths_->size());
  for (const std::string& host : config.limits.hosts) hosts_.try_emplace(filed_host(host), host);
  for (const RuleSpec& spec : config.rules) {
    for (const std::string& host : spec.match.hosts) hosts_.try_emplace(filed_host(host), host);
  }
  for (const auto& [host, name] : hosts_) longest_host_ = std::max(longest_host_, host.size());
}

RuleIndex::~RuleIndex() = default;

RuleIndex::PathUses& RuleIndex::uses_of(const PathPattern& pattern) {
  const std::uint32_t number = paths_->add(pattern);
  uses_.resize(paths_->size());
  return uses_[number];
}

// Each rule is filed under the one part of its match that it shares with the fewest other rules.
void RuleIndex::file_rules() {
  std::array<ByText<std::size_t>, part_count> sharers;
  for (const RuleSpec& spec : config_.rules) {
    const auto values = values_of(spec.match);
    for (std::size_t part = 0; part < part_count; ++part) {
      for (const std::string& value : values.at(part)) ++sharers.at(part)[value];
    }
  }
  for (std::size_t i = 0; i < config_.rules.size(); ++i) {
    const Match& match = config_.rules[i].match;
    const auto values = values_of(match);
    std::size_t best = part_count;
    std::size_t fewest = std::numeric_limits<std::size_t>::max();
    for (std::size_t part = 0; part < part_count; ++part) {
      std::size_t crowd = 0;
      for (const std::string& value : values.at(part))
        crowd = std::max(crowd, sharers.at(part)[value]);
      if (crowd != 0 && crowd < fewest) std::tie(best, fewest) = std::pair(part, crowd);
    }
    needs_checking_[i] = static_cast<std::uint8_t>(!is_only_paths(match));
    if (best == path_part) {
      for (const PathPattern& path : match.paths) uses_of(path).rules.push_back(i);
      continue;
    }
    for (const PathPattern& path : match.paths) required_patterns_[i].push_back(paths_->add(path));
    if (best == route_part) {
      for (const std::size_t route : match.routes) by_route_[route].push_back(i);
    } else if (best == part_count) {
      if (!match.authenticated.value_or(false)) by_authenticated_[0].push_back(i);
      if (match.authenticated.value_or(true)) by_authenticated_[1].push_back(i);
    } else {
      ByText<Rules>& index = *std::array{&by_host_, &by_tier_, &by_method_}.at(best - host_part);
      for (const std::string& value : values.at(best)) index[value].push_back(i);
    }
  }
}

void RuleIndex::find_by_path(const MatchInput& input, Found& found) const {
  constexpr std::size_t none = std::numeric_limits<std::size_t>::max();
  found.under_default_policy = false;
  found.exempt_path = found.every_reading_has_route = !input.readings.empty();
  // Each pattern is kept once, however many readings match it.
  std::vector<std::uint8_t> kept;
  if (input.readings.size() > 1) kept.resize(uses_.size());
  for (const std::string& reading : input.readings) {
    bool exempt = false;
    std::size_t route = none;
    std::size_t end = found.patterns.size();
    paths_->find(reading, found.patterns);
    for (const std::uint32_t pattern : std::span(found.patterns).subspan(end)) {
      const PathUses& uses = uses_[pattern];
      found.under_default_policy |= uses.default_policy;
      exempt |= uses.exempt;
      for (auto each = uses.routes.begin(); each != uses.routes.end() && *each < route; ++each) {
        if (has_method(config_.routes[*each].methods, input.method)) route = *each;
      }
      if (!kept.empty() && std::exchange(kept[pattern], 1) != 0) continue;
      found.patterns[end++] = pattern;
      for (const std::size_t rule : uses.rules) found.rules.push_back(rule);
    }
    found.patterns.resize(end);
    found.exempt_path &= exempt;
    found.every_reading_has_route &= route != none;
    if (route != none && std::ranges::count(found.routes, route) == 0)
      found.routes.push_back(route);
  }
}

void RuleIndex::find(const MatchInput& input, Found& found) const {
  found.routes.clear();
  found.rules.clear();
  found.patterns.clear();
  find_by_path(input, found);
  if (config_.rules.empty()) return;

  const auto add = [&](const Rules& rules) {
    found.rules.insert(found.rules.end(), rules.begin(), rules.end());
  };
  const auto add_from = [&](const ByText<Rules>& index, std::string_view value) {
    if (index.empty()) return true;
    if (const auto entry = index.find(value); entry != index.end()) add(entry->second);
    return false;
  };
  add(by_authenticated_[input.principal != nullptr ? 1 : 0]);
  for (const std::size_t route : found.routes) add(by_route_[route]);
  add_from(by_method_, input.method);
  if (input.principal != nullptr) add_from(by_tier_, input.principal->tier);
  for_each_suffix(input.host, longest_host_,
                  [&](std::string_view suffix) { return add_from(by_host_, suffix); });

  if (!std::ranges::is_sorted(found.rules)) std::ranges::sort(found.rules);
  found.rules.erase(std::unique(found.rules.begin(), found.rules.end()), found.rules.end());
  bool sorted = false;
  const auto is_matched = [&](std::uint32_t pattern) {
    if (!std::exchange(sorted, true)) std::ranges::sort(found.patterns);
    return std::ranges::binary_search(found.patterns, pattern);
  };
  std::erase_if(found.rules, [&](std::size_t rule) {
    return needs_checking_[rule] != 0 &&
           (!empty_or_any(required_patterns_[rule], is_matched) ||
            !fits_apart_from_path(config_.rules[rule].match, input, found.routes));
  });
}

const Name& RuleIndex::declared_host(std::string_view host) const {
  const Name* name = &other_host_;
  for_each_suffix(host, longest_host_, [&](std::string_view suffix) {
    const auto found = hosts_.find(suffix);
    if (found != hosts_.end()) name = &found->second;
    return found != hosts_.end();
  });
  return *name;
}

}  // namespace edgelimit
