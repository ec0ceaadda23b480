// What the limiter needs to know of a rule. Which requests a rule matches is the policy's business.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace edgelimit {

// Stored in state files: never renumber.
enum class Kind : std::uint8_t { fixed, sliding, leaky, concurrency, bandwidth, quota };
constexpr std::array<std::string_view, 6> kind_names{"fixed",       "sliding",   "leaky",
                                                     "concurrency", "bandwidth", "quota"};

enum class Period : std::uint8_t { hour, day, month };
constexpr std::array<std::string_view, 3> period_names{"hour", "day", "month"};

enum class KeyPart : std::uint8_t { source, principal, tenant, route, method, host };
constexpr std::array<std::string_view, 6> key_part_names{"source", "principal", "tenant",
                                                         "route",  "method",    "host"};

constexpr std::uint32_t max_permits = 4'000'000'000;
constexpr Nanos max_window = 31 * 24h;

struct Limit {
  Kind kind = Kind::fixed;
  std::uint32_t permits = 0;  // leaky: burst + 1
  Nanos window{};             // fixed, sliding; leaky: the time in which one request drains
  std::uint32_t delay = 0;    // leaky: the excess that passes without waiting
  Period period = Period::day;
  std::uint64_t bytes_per_second = 0;
  std::uint64_t free_bytes = 0;  // bandwidth: what may be sent before pacing starts

  bool operator==(const Limit&) const = default;
};

// "300 in any 1m", for people.
std::string describe(const Limit& limit);

class KeyParts {
 public:
  constexpr KeyParts(std::initializer_list<KeyPart> parts = {}) {
    for (const KeyPart part : parts) add(part);
  }
  constexpr void add(KeyPart part) { bits_ |= 1U << static_cast<unsigned>(part); }
  constexpr bool has(KeyPart part) const { return (bits_ >> static_cast<unsigned>(part) & 1) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  bool operator==(const KeyParts&) const = default;

 private:
  unsigned bits_ = 0;
};

// Where a rule's counters live. The default policy has tables to itself, so no other rule can
// crowd its clients out.
enum class Home : std::uint8_t { sources, principals, rules };

struct Rule {
  Rule(std::string rule_name, const Limit& rule_limit, KeyParts rule_key,
       Home rule_home = Home::rules);

  std::string name;
  std::uint64_t id;  // from the name and the kind, so counters outlive other changes
  Limit limit;
  KeyParts key;
  Home home;
  std::uint8_t ipv4_prefix = 32;
  std::uint8_t ipv6_prefix = 64;
  bool dry_run = false;
  bool fleet = false;         // counted across all nodes
  bool fails_closed = false;  // a fleet rule that admits nothing while the others are out of reach
  // If any, a request is charged up front and refunded unless the upstream answers one of these.
  std::vector<std::uint16_t> failure_statuses;

  bool operator==(const Rule&) const = default;
};

// The other two kinds count requests in progress and bytes, whatever a route costs.
constexpr bool takes_cost(Kind kind) {
  return kind != Kind::concurrency && kind != Kind::bandwidth;
}

// Whether counting for the rule means seeing the response, which a hook does not.
inline bool needs_shim(const Rule& rule) {
  return !takes_cost(rule.limit.kind) || !rule.failure_statuses.empty();
}

}  // namespace edgelimit
