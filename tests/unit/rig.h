// A whole limiter on a clock that the test moves.
#pragma once

#include <arpa/inet.h>

#include "limiter/memory_limiter.h"

namespace edgelimit {

inline Facts anonymous(const Address& address) {
  return {.address = address, .source = Source::of(address, Prefixes())};
}

// A different source for each number.
inline Facts client(std::uint32_t number) {
  const std::uint32_t octets = htonl(0x0a000000 + number);
  return anonymous(Address::from_ipv4(&octets));
}

inline KeyParts key_of(std::initializer_list<std::string_view> names) {
  KeyParts key;
  for (const std::string_view name : names) key.add(KeyPart::parse(name));
  return key;
}

inline Rule rule_of(Kind kind, std::uint32_t permits, Nanos window = 1min,
                    std::string name = "rule") {
  return {std::move(name),
          {.kind = kind,
           .permits = permits,
           .window = window,
           .delay = kind == Kind::leaky ? permits - 1 : 0},
          key_parts::source};
}

struct Answer {
  Outcome outcome;
  Nanos wait;
  bool overloaded;
  std::vector<std::uint32_t> remaining;  // of each rule
  Ticket ticket;

  bool admitted() const { return outcome != Outcome::rejected && !overloaded; }
};

inline Answer decide(Limiter& limiter, std::vector<Demand> demands, const Facts& facts, Now now,
                     Spend spend = Spend::permits) {
  Ticket ticket;
  const Verdict verdict = limiter.decide(facts, demands, now, spend, ticket);
  Answer answer{verdict.outcome, verdict.wait, verdict.overloaded, {}, std::move(ticket)};
  for (const Demand& demand : demands) answer.remaining.push_back(demand.reading.remaining);
  return answer;
}

inline Demand demand_of(const Rule& rule, std::uint32_t cost = 1) {
  return {&rule, rule.limit.permits, cost};
}

// How many of `tries` requests at one instant are admitted.
inline int count_admitted(Limiter& limiter, const Rule& rule, const Facts& facts, Now now,
                          int tries) {
  int admitted = 0;
  while (tries-- > 0) admitted += decide(limiter, {demand_of(rule)}, facts, now).admitted() ? 1 : 0;
  return admitted;
}

inline WallTime midnight(std::chrono::year_month_day date) {
  return std::chrono::sys_days{date};
}

inline Now operator+(Now now, Nanos step) {
  return {now.steady + step, now.wall + step};
}

inline const Now start{Instant{1000s + 123ms}, midnight(2026y / 7 / 13) + 12h};

class Rig {
 public:
  explicit Rig(std::size_t slots = 64, std::uint64_t secret = 0x9e3779b97f4a7c15)
      : memory_(slots, slots, secret) {}

  Limiter& limiter() { return memory_.limiter(); }
  void advance(Nanos step) { now = now + step; }

  Answer ask(const Rule& rule, std::uint32_t cost = 1, const Facts& facts = client(0)) {
    return decide(limiter(), {demand_of(rule, cost)}, facts, now);
  }
  Answer ask_all(std::vector<Demand> demands, const Facts& facts = client(0)) {
    return decide(limiter(), std::move(demands), facts, now);
  }
  // What would happen after `later`; spends nothing.
  Answer peek(const Rule& rule, Nanos later = 0ns, std::uint32_t cost = 1) {
    return decide(limiter(), {demand_of(rule, cost)}, client(0), now + later, Spend::nothing);
  }
  int burst(const Rule& rule, int tries, const Facts& facts = client(0)) {
    return count_admitted(limiter(), rule, facts, now, tries);
  }
  void give_back(const std::vector<Ticket::Hold>& holds) {
    for (const Ticket::Hold& hold : holds) limiter().give_back(hold, now);
  }

  Now now = start;

 private:
  MemoryLimiter memory_;
};

}  // namespace edgelimit
