#pragma once

#include "monitor/health.h"

namespace edgelimit {

// In Prometheus's text format. No address, principal or tenant is ever a label.
std::string render_metrics(const Health& health, const Vitals& vitals, const SharedState& shared);

}  // namespace edgelimit
