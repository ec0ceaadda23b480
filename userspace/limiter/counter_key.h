// Which of a rule's counters a request is charged to.
#pragma once

#include "limiter/facts.h"
#include "limiter/rule.h"

namespace edgelimit {

class CounterKey {
 public:
  // `route` is null for a request that matched none. `principal` replaces the one in `facts`.
  CounterKey(const Rule& rule, const Facts& facts, const Name* route,
             const Principal* principal = nullptr);

  // Never 0, which marks a free slot.
  std::uint64_t hash(std::uint64_t secret) const;
  // The client that a reset of this counter would name, or 0.
  std::uint64_t owner() const;
  // "billing", or "tenant=acme route=export" for a key of several parts.
  void append_text(std::string& out) const;

 private:
  bool counts_preflights_apart() const;

  const Rule& rule_;
  const Facts& facts_;
  // The parts of the key, null or false where it has none. A missing principal or tenant brings
  // in the source.
  bool source_;
  const Name* principal_ = nullptr;
  const Name* tenant_ = nullptr;
  const Name* route_ = nullptr;
  const Name* method_ = nullptr;
  const Name* host_ = nullptr;
};

}  // namespace edgelimit
