#pragma once

#include "config/config.h"

namespace edgelimit {

// Throws if settings that are each sound do not make sense together.
void cross_check(const Config& config);

}  // namespace edgelimit
