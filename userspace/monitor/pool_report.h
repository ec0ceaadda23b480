#pragma once

#include "overload/report.h"
#include "upstream/upstreams.h"

namespace edgelimit {

// One pool of upstreams, at one moment.
struct PoolReport {
  struct Server {
    std::string name;
    Backend::State state;
    std::uint32_t in_progress;
    std::string trouble;  // empty while it is up
  };

  const PoolSpec* spec;  // in the policy that was in force
  OverloadReport overload;
  SlowClients::Report slow_clients{};
  std::vector<Server> servers{};
  std::uint64_t answered = 0;
  std::uint64_t failed = 0;
};

}  // namespace edgelimit
