#pragma once

#include "http/service.h"
#include "monitor/health.h"

namespace edgelimit {

// /metrics, /livez and /readyz. Metrics take a while to gather, so it needs a thread of its own.
class MonitorService final : public HttpService {
 public:
  MonitorService(Manager& manager, const Vitals& vitals) : manager_(manager), vitals_(vitals) {}

 private:
  class Page;

  std::unique_ptr<Exchange> make_exchange() override;

  Manager& manager_;
  const Vitals& vitals_;
};

}  // namespace edgelimit
