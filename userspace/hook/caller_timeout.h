#pragma once

#include <algorithm>

#include "base/clock.h"

namespace edgelimit {

// How long a hook may keep its answer back for a leaky rule, if its caller gives up after
// `timeout`. The rest is for the answer's way back.
constexpr Nanos longest_wait_within(Nanos timeout) {
  return std::clamp<Nanos>(timeout, 0s, 24h) / 5 * 4;
}

}  // namespace edgelimit
