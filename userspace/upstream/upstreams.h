#pragma once

#include <atomic>

#include "config/config.h"
#include "net/tls.h"

namespace edgelimit {

// One address of one upstream.
struct Backend {
  Backend(Url its_url, Endpoint its_endpoint)
      : url(std::move(its_url)), endpoint(std::move(its_endpoint)) {}

  const Url url;
  const Endpoint endpoint;
  std::atomic<Instant> skip_until{};   // after a failure to connect
  std::atomic<Instant> quiet_until{};  // so that a failing upstream does not flood the log
  std::atomic<bool> down{false};       // until a connection succeeds again
  std::atomic<unsigned> timeouts{0};   // since its last answer
};

// The upstreams of one configuration, with their names resolved.
class Upstreams {
 public:
  // Blocks on DNS. A name that does not resolve keeps the addresses that it has in `earlier`.
  Upstreams(const std::vector<Url>& urls, const Upstreams* earlier);

  // The next in turn that is not in `tried`, preferring those not known to be down. Null if none.
  const std::shared_ptr<Backend>& pick(const std::vector<const Backend*>& tried, Instant now) const;

  bool has_same_addresses(const Upstreams& other) const { return groups_ == other.groups_; }
  std::vector<std::string> problems() const;

 private:
  struct Group {
    Url url;
    std::vector<std::shared_ptr<Backend>> backends;

    bool operator==(const Group&) const = default;
  };

  std::vector<Group> groups_;
  mutable std::atomic<std::size_t> turn_{0};
};

// All that a call needs to know of the configuration.
struct UpstreamSetup {
  std::shared_ptr<const Upstreams> upstreams;
  std::shared_ptr<const TlsClient> tls;  // null if no upstream is https
  Nanos connect_timeout;
  Nanos answer_timeout;  // until the head of the answer
  Nanos stream_timeout;
};

}  // namespace edgelimit
