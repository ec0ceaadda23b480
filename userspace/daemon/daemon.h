#pragma once

#include <functional>

#include "config/load.h"

namespace edgelimit {

// Serves until SIGTERM or SIGINT. Throws if it cannot start.
void run_daemon(const std::function<ConfigSource()>& read_source);

}  // namespace edgelimit
