#pragma once

#include "policy/policy.h"

namespace edgelimit {

// Notes for a receipt: who is counted on other counters under `after` than under `before`, and so
// starts with a fresh allowance, and why.
std::vector<std::string> fresh_allowances(const Policy& before, const Policy& after);

}  // namespace edgelimit
