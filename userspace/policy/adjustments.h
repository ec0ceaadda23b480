// What operators have changed at run time, on top of the file.
#pragma once

#include <map>
#include <set>

#include "base/address.h"
#include "config/keys.h"

namespace edgelimit {

enum class Listed : std::uint8_t { allowed, denied, proxy };
constexpr std::array<std::string_view, 3> listed_names{"allow", "deny", "proxy"};

struct ListEntry {
  WallTime expires = WallTime::max();
  std::string reason{};

  bool operator==(const ListEntry&) const = default;
};

struct Adjustments {
  std::map<std::string, std::string> settings;
  std::map<std::pair<Listed, Network>, ListEntry> lists;
  KeyDirectory keys;
  std::set<Digest> revoked;
};

// A run-time change that every node of a fleet makes. With no value, it removes its subject.
struct FleetChange {
  std::string subject;
  std::optional<std::string> value;
  std::string who;
  std::int64_t stamp = 0;  // Redis's time of posting; 0 until then
};

}  // namespace edgelimit
