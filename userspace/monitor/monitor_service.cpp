#include "monitor/monitor_service.h"

#include "monitor/metrics.h"

namespace edgelimit {

class MonitorService::Page final : public Exchange {
 public:
  explicit Page(MonitorService& service) : service_(service) {}

  void start() override {
    constexpr std::string_view text = "text/plain; charset=utf-8";
    const std::string_view path = Target::parse(request.head.target()).value_or(Target{}).path;
    if (client.fault != 0) {
      answer(client.fault, {}, {});
    } else if (path == "/metrics") {
      answer(200, "text/plain; version=0.0.4; charset=utf-8",
             render_metrics(Health::of(service_.manager_, 200ms), service_.vitals_,
                            service_.manager_.shared()));
    } else if (path == "/readyz" && service_.vitals_.draining) {
      answer(503, text, "draining\n");
    } else if (path == "/livez" || path == "/readyz") {
      answer(200, text, "ok\n");
    } else {
      answer(404, text, "try /metrics, /livez or /readyz\n");
    }
  }

  bool advance() override { return false; }

 private:
  MonitorService& service_;
};

std::unique_ptr<Exchange> MonitorService::make_exchange() {
  return std::make_unique<Page>(*this);
}

}  // namespace edgelimit
