#pragma once

#include "base/address.h"
#include "control/ctl/invocation.h"

namespace edgelimit::ctl {

struct ListFiles {
  // Reads every --file of a deny or allow command. Throws if one is unreadable or, for a sync,
  // holds no network.
  static ListFiles read(const Invocation& invocation);

  std::vector<Network> networks;
  std::vector<std::string> notes;  // what was left out
};

}  // namespace edgelimit::ctl
