#pragma once

#include <string>
#include <unordered_map>

#include "base/clock.h"
#include "limiter/facts.h"

namespace edgelimit {

// How often something has happened to each source lately: in the last 30 to 60 seconds, or less
// when tens of thousands of sources take part. Not thread-safe.
class RecentCounts {
 public:
  // Counts nothing if memory is short.
  void add(Source source, Instant now) noexcept;
  std::uint64_t of(Source source, Instant now) noexcept;
  // "12 lately, most from 192.0.2.1 (9), 192.0.2.2 (3)", or empty if there were none.
  std::string summary(Instant now);

 private:
  void forget_old(Instant now) noexcept;

  using Counts = std::unordered_map<std::uint64_t, std::uint64_t>;
  Counts newer_;
  Counts older_;
  Instant newer_since_;
};

}  // namespace edgelimit
