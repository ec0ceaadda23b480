#include "resources/fair_share.h"

#include <algorithm>

namespace edgelimit {

std::int64_t fair_share(std::vector<std::int64_t> holdings, std::int64_t room) {
  std::ranges::sort(holdings);
  auto left = static_cast<std::int64_t>(holdings.size());
  for (const std::int64_t holding : holdings) {
    if (left == 1 || holding > room / left) return room / left;
    room -= holding;
    --left;
  }
  return room;
}

}  // namespace edgelimit
