#include "resources/fair_share.h"

#include <algorithm>
#include <numeric>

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

// Anonymous holders keep at least a quarter, or anyone with a key could shut them all out. For the
// same reason newcomers are spared only up to a quarter, if known, and otherwise an eighth.
Shares Shares::among(std::span<const Use> uses, std::int64_t room) {
  const auto sum_of = [](const std::vector<std::int64_t>& values) {
    return std::reduce(values.begin(), values.end());
  };
  std::vector<std::int64_t> others;
  std::array<std::vector<std::int64_t>, 2> newcomers;
  for (const Use& use : uses) {
    if (use.kind != Holder::Kind::anonymous) {
      others.push_back(use.amount);
    } else if (use.of_newcomers != 0) {
      newcomers.at(use.known ? 1 : 0).push_back(use.of_newcomers);
    }
  }
  Shares shares;
  shares.newcomers_ = {fair_share(newcomers[0], room / 8), fair_share(newcomers[1], room / 4)};
  std::vector<std::int64_t> anonymous;
  std::int64_t spared = 0;
  for (const Use& use : uses) {
    if (use.kind != Holder::Kind::anonymous) continue;
    spared += shares.spared_of(use);
    anonymous.push_back(use.amount - shares.spared_of(use));
  }
  room -= spared;
  shares.others_ = fair_share(others, room - std::min(sum_of(anonymous), room / 4));
  shares.anonymous_ = fair_share(anonymous, std::max(room - sum_of(others), room / 4));
  return shares;
}

bool Shares::is_exceeded_by(const Use& use, bool newcomer) const {
  if (use.kind != Holder::Kind::anonymous) return use.amount > others_;
  if (newcomer && spared_of(use) == use.of_newcomers) return false;
  return use.amount - spared_of(use) > anonymous_;
}

std::int64_t Shares::spared_of(const Use& use) const {
  return std::min(use.of_newcomers, newcomers_.at(use.known ? 1 : 0));
}

}  // namespace edgelimit
