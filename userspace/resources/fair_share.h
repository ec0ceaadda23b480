#pragma once

#include <cstdint>
#include <vector>

namespace edgelimit {

// The most that any one holder may keep if all together are to fit in `room`, with the heaviest cut
// back first (max-min fairness). If they fit already, what the heaviest could grow to.
std::int64_t fair_share(std::vector<std::int64_t> holdings, std::int64_t room);

}  // namespace edgelimit
