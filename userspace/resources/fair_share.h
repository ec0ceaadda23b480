#pragma once

#include <span>
#include <vector>

#include "resources/amounts.h"

namespace edgelimit {

// The most that any one holder may keep if all together are to fit in `room`, with the heaviest cut
// back first (max-min fairness). If they fit already, what the heaviest could grow to.
std::int64_t fair_share(std::vector<std::int64_t> holdings, std::int64_t room);

// What one holder has of one resource.
struct Use {
  Holder::Kind kind = Holder::Kind::anonymous;
  bool known = false;
  std::int64_t amount = 0;
  std::int64_t of_newcomers = 0;  // part of `amount`
};

// The fair shares of one resource. Principals and trusted holders come first, then newcomers, who
// may be about to prove themselves principals, and then the rest of what anonymous holders have.
class Shares {
 public:
  static Shares among(std::span<const Use> uses, std::int64_t room);

  // Whether the holder has to give up something, which is or is not a newcomer.
  bool is_exceeded_by(const Use& use, bool newcomer) const;

 private:
  std::int64_t spared_of(const Use& use) const;

  std::int64_t anonymous_ = unbounded;
  std::int64_t others_ = unbounded;
  std::array<std::int64_t, 2> newcomers_{};  // of an unknown source, and of a known one
};

}  // namespace edgelimit
