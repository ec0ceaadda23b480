#include "limiter/rule.h"

#include <fmt/core.h>

#include "base/digest.h"

namespace edgelimit {

Rule::Rule(std::string rule_name, const Limit& rule_limit, KeyParts rule_key, Home rule_home)
    : name(std::move(rule_name)),
      id(fingerprint(
          fmt::format("{} {}", kind_names.at(static_cast<std::size_t>(rule_limit.kind)), name))),
      limit(rule_limit),
      key(std::move(rule_key)),
      home(rule_home) {}

std::string describe(const Limit& limit) {
  switch (limit.kind) {
    case Kind::fixed:
      return fmt::format("{} per fixed {}", limit.permits, duration_text(limit.window));
    case Kind::sliding:
      return fmt::format("{} in any {}", limit.permits, duration_text(limit.window));
    case Kind::leaky:
      return fmt::format("{:.4g}/s, burst {}", 1.0s / limit.window, limit.permits - 1);
    case Kind::concurrency:
      return fmt::format("{} at once", limit.permits);
    case Kind::bandwidth:
      return fmt::format("{} B/s after {} B", limit.bytes_per_second, limit.free_bytes);
    case Kind::quota:
      return fmt::format("{} per UTC {}", limit.permits,
                         period_names.at(static_cast<std::size_t>(limit.period)));
  }
  return {};
}

}  // namespace edgelimit
