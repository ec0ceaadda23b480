// The servers of one pool, and which of them gets the next request.
#pragma once

#include <atomic>
#include <mutex>

#include "config/config.h"
#include "net/tls.h"
#include "resources/amounts.h"
#include "upstream/slow_clients.h"

namespace edgelimit {

// One address of one server. Safe on any thread.
class Backend {
 public:
  // Counts one request as in progress, for as long as it lives. The backend must outlive it.
  class Use {
   public:
    Use() = default;
    explicit Use(Backend& backend) : backend_(&backend) {
      backend.in_progress_.fetch_add(1, std::memory_order_relaxed);
    }

   private:
    struct End {
      void operator()(Backend* backend) const {
        backend->in_progress_.fetch_sub(1, std::memory_order_relaxed);
      }
    };
    std::unique_ptr<Backend, End> backend_;
  };

  // From best to worst. A request goes to a server in the best state that any is in.
  enum class State : std::uint8_t { up, resting, unhealthy, down };
  static constexpr std::array<std::string_view, 4> state_names{"up", "resting", "unhealthy",
                                                               "down"};

  Backend(Url its_url, Endpoint its_endpoint)
      : url(std::move(its_url)), endpoint(std::move(its_endpoint)) {}

  // For messages: the URL, and the address if the URL does not show it.
  std::string name() const;
  State state(Instant now) const;
  // Why it is not up.
  std::string trouble() const;
  std::uint32_t in_progress() const { return in_progress_.load(std::memory_order_relaxed); }

  void on_connected();
  void on_unreachable(std::string_view why, Instant now);
  // A unix socket has no room for another connection. That is usual for a moment in a burst.
  void on_backlog_full(Instant now);
  // `failure` is empty if it passed.
  void on_health_check(std::string_view failure);

  const Url url;
  const Endpoint endpoint;
  std::atomic<Instant> quiet_until{};     // so that a failing upstream does not flood the log
  std::atomic<unsigned> timeouts{0};      // since its last answer
  std::atomic<bool> speaks_http2{false};  // as its latest connection that offered it has shown

 private:
  friend class Upstreams;

  // The same as `state`, but one that is down counts as up when it is due to be tried again.
  State state_for_choice(const Holder& client, Instant now) const;
  std::uint32_t load(const Holder& client, Instant now) const;
  // Whether its run of failures is a reason to keep this client away.
  bool is_failing_for(const Holder& client) const;
  void note_failed_client(const Holder& client);
  void forget_failures();
  void set_trouble(std::string_view why);

  std::atomic<std::uint32_t> in_progress_{0};
  std::atomic<bool> down_{false};  // until a connection succeeds again
  std::atomic<Instant> skip_until_{};
  std::atomic<Instant> full_since_{};  // with no connection made since
  std::atomic<Instant> full_until_{};
  std::atomic<unsigned> failed_checks_{0};

  // These five are about the failures since its last good answer.
  std::atomic<unsigned> failures_{0};
  std::atomic<Instant> first_failure_{};
  std::atomic<Instant> last_failure_{};
  std::atomic<Instant> rests_until_{};
  std::array<std::atomic<std::uint64_t>, 5> failed_principals_{};  // the first few; 0 is none

  mutable std::mutex mutex_;
  std::string trouble_;
};

// The servers of one pool, with their names resolved. Safe on any thread.
class Upstreams {
 public:
  // Blocks on DNS. What is known of a server in `earlier` is kept, and so are its addresses if its
  // name does not resolve.
  Upstreams(const std::vector<Url>& urls, const Upstreams* earlier);

  // Of those not in `tried` and in the best state, the one with the fewest requests in progress.
  // Equals take turns. Null if there is none.
  const std::shared_ptr<Backend>& pick(const std::vector<const Backend*>& tried,
                                       const Holder& client, Instant now) const;

  // Call one of these for each request that a server got. `status` is that of its final answer.
  void on_answer(Backend& backend, unsigned status, const Holder& client, Instant now) const;
  // It broke off or timed out before it began an answer.
  void on_failure(Backend& backend, std::string_view why, const Holder& client, Instant now) const;

  const std::vector<std::shared_ptr<Backend>>& backends() const { return backends_; }
  bool has_same_addresses(const Upstreams& other) const { return groups_ == other.groups_; }
  std::vector<std::string> problems(Instant now) const;

  struct Totals {
    std::atomic<std::uint64_t> answered{0};
    std::atomic<std::uint64_t> failed{0};
  };
  const Totals& totals() const { return *totals_; }

 private:
  struct Group {
    Url url;
    std::vector<std::shared_ptr<Backend>> backends;

    bool operator==(const Group&) const = default;
  };

  std::vector<Group> groups_;
  std::vector<std::shared_ptr<Backend>> backends_;  // of all groups
  std::shared_ptr<Totals> totals_;
  mutable std::atomic<std::size_t> turn_{0};
};

// The Host of a request that we make ourselves.
inline const std::string& own_host_for(const PoolSpec& spec, const Url& server) {
  if (!spec.host_header.empty()) return spec.host_header;
  const bool has_one_host = !spec.hosts.empty() && !spec.hosts.front().starts_with('*');
  return has_one_host ? spec.hosts.front() : server.authority;
}

// All that a call needs to know of one pool's configuration.
struct UpstreamSetup {
  // For a new connection to an https server.
  TlsSession tls_session(const Backend& backend) const {
    return tls->session(spec.server_name.empty() ? backend.url.host : spec.server_name);
  }

  PoolSpec spec;
  std::shared_ptr<const Upstreams> upstreams;
  std::shared_ptr<SlowClients> slow_clients;
  std::shared_ptr<const TlsClient> tls;  // null if no upstream is https
  Nanos connect_timeout;
  Nanos answer_timeout;  // until the head of the answer
  Nanos stream_timeout;
};

}  // namespace edgelimit
