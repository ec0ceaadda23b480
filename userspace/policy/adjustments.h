// What operators have changed at run time, on top of the file.
#pragma once

#include "registry/entries.h"

namespace edgelimit {

// By name, with each value as `set` takes it.
using RunTimeSettings = std::map<std::string, std::string>;

struct Adjustments : RegistryChanges {
  RunTimeSettings settings{};
};

// A run-time change that every node of a fleet makes. With no value, it removes its subject.
struct FleetChange {
  std::string subject;
  std::optional<std::string> value;
  std::string who;
  std::int64_t stamp = 0;  // Redis's time of posting; 0 until then
};

}  // namespace edgelimit
