#include "daemon/daemon.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include "daemon/resource_keeper.h"
#include "daemon/servers.h"

namespace edgelimit {
namespace {

// Once there are threads, each doubling of the descriptor table stalls them for some 20 ms, just
// as a flood begins. It never shrinks, so it is grown now.
void make_room_for_descriptors(const Fd& any) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const Fd high(::fcntl(any.get(), F_DUPFD_CLOEXEC, std::min<rlim_t>(limit.rlim_cur, 1 << 17) - 1));
}

// The child's main thread: it starts the others, carries out the parent's orders, and does upkeep.
class Daemon {
 public:
  Daemon(ChildStart& start, ParentLink& parent, Loop& loop, Heartbeat& heartbeat)
      : parent_(parent),
        loop_(loop),
        shared_memory_(std::move(start.shared_memory)),
        manager_(loop_, parent_, shared_memory_, start.settings, std::move(start.source)),
        servers_(manager_, vitals_, heartbeat, *start.settings) {
    manager_.finish_start(!start.replaces_lost);
    loop_.watch(parent_.events().get(), order_readiness_);
  }

  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;

  ~Daemon() {
    manager_.gate().set(ChangeGate::State::closed);
    manager_.fetcher().stop();
    if (manager_.fleet() != nullptr) manager_.fleet()->stop();
    helpers_.clear();
  }

  void start(std::vector<Listener> listeners, bool replaces_another) {
    const std::shared_ptr<const Policy> policy = manager_.policy();
    const Config& config = policy->config();
    sample_timeline();
    start_helpers();
    if (replaces_another) wait_for_fleet();
    servers_.start(std::move(listeners), config);
    resources_.measure_at_rest();
    maintain_resources();
    if (config.shim.pools.empty() && !config.hook.listens()) {
      spdlog::warn("neither shim.upstream nor a hook is set, so no request is limited");
    }
    if (!loop_.batch().uses_io_uring())
      spdlog::info("io_uring is refused here, so sockets are served with plain system calls");
    notify(&wire::Notice::mutable_ready);
    manager_.gate().set(ChangeGate::State::open);
    spdlog::info("ready: {} workers in process {}; control at {}", vitals_.workers, ::getpid(),
                 config.daemon.control.text());
  }

  void serve() {
    upkeep_.wake();
    loop_.run();
  }

 private:
  void start_helpers() {
    const auto start_helper = [this](const char* name, auto& runner) {
      helpers_.emplace_back([name, &runner] {
        name_this_thread(name);
        runner.run();
      });
    };
    start_helper("fetcher", manager_.fetcher());
    if (manager_.fleet() != nullptr) start_helper("fleet", *manager_.fleet());
    helpers_.push_back(
        start_ticker("resolver", 5s, [this] { manager_.shim_setups().resolve_upstreams(); }));
    helpers_.push_back(
        start_ticker("certificates", 2s, [this] { manager_.shim_setups().renew_certificates(); }));
    helpers_.emplace_back([this](const std::stop_token& stop) {
      name_this_thread("health-checks");
      run_health_checks(stop, [this] { return manager_.shim_setups().checked_pools(); });
    });
  }

  // Until it has reached Redis, a node admits requests that the fleet might have refused.
  void wait_for_fleet() {
    Fleet* fleet = manager_.fleet();
    const Instant until = Now::read().steady + 1s;
    while (fleet != nullptr && Now::read().steady < until && fleet->status().nodes.empty())
      std::this_thread::sleep_for(2ms);
  }

  void maintain_resources() {
    // Each server has a range of ports to itself, but all requests may go to the smallest pool.
    const std::shared_ptr<const Policy> policy = manager_.policy();
    std::optional<std::size_t> servers;
    for (const PoolSpec& pool : policy->config().shim.pools)
      servers = std::min(servers.value_or(pool.servers.size()), pool.servers.size());
    resources_.maintain(servers.value_or(0), vitals_.handed_over, loop_.now());
  }

  void sample_timeline() {
    timeline_timer_.wake_at(Now::read().steady + Timeline::step);
    vitals_.timeline.add(read_for_timeline(manager_));
  }

  // Strangers can make up such problems, so only a few are logged in any minute.
  void log_new_problems() {
    constexpr std::size_t most_a_minute = 16;
    SharedState& shared = manager_.shared();
    const Instant now = loop_.now();
    std::erase_if(logged_until_, [&](const auto& entry) { return entry.second <= now; });
    const auto is_new = [&](const std::string& key) {
      return logged_until_.size() < most_a_minute && logged_until_.emplace(key, now + 1min).second;
    };
    for (const Resource resource : all_resources) {
      const Ledger::Usage usage = shared.ledger.usage(resource, now);
      if (!usage.scarce || !is_new(std::string(name_of(resource, resource_names)))) continue;
      spdlog::warn("{}", problem_in({resource, usage, shared.ledger.census(resource)},
                                    manager_.policy()->prefixes()));
    }
    for (const std::string& problem : shared.proxies.problems(now)) {
      if (is_new(problem)) spdlog::warn("{}", problem);
    }
  }

  void notify(wire::Nothing* (wire::Notice::*what)()) {
    wire::Notice notice;
    (notice.*what)();
    parent_.notify(notice);
  }

  void on_orders() {
    while (const std::optional<wire::Order> order = parent_.next_order()) {
      if (order->has_stop()) shut_down(order->stop());
      if (vitals_.draining) continue;
      if (order->has_pause()) pause();
      if (order->has_resume()) resume();
      if (order->has_hand_over()) hand_over();
      if (order->has_hurry()) hurry();
      if (order->has_restart_ended()) on_restart_ended(order->restart_ended());
      if (order->has_reload_asked_by()) {
        reload_asked_by_ = order->reload_asked_by();
        start_reload_or_stop();
      }
    }
  }

  void pause() {
    manager_.gate().set(ChangeGate::State::holding);
    pauser_.wake();
  }

  // The changes that are under way need this thread, so it cannot wait for them.
  void continue_pausing() {
    if (manager_.gate().state() != ChangeGate::State::holding) return;
    if (manager_.gate().has_changes_under_way()) {
      pause_timer_.wake_at(loop_.now() + 5ms);
      return;
    }
    manager_.pause();
    notify(&wire::Notice::mutable_paused);
  }

  void resume() {
    manager_.resume();
    manager_.gate().set(ChangeGate::State::open);
  }

  void on_restart_ended(const wire::Order::RestartOutcome& outcome) {
    manager_.problems().set("restart", outcome.failure());
    parent_.end_restart({outcome.failure(), outcome.child(), outcome.version()});
  }

  // The parent's next order may end the wait of an operator, who must then reach only the new
  // child.
  void hand_over() {
    vitals_.handed_over = true;
    servers_.hand_over(manager_.policy()->config().shim.drain_timeout);
    if (manager_.fleet() != nullptr) manager_.fleet()->hand_over();
    manager_.gate().set(ChangeGate::State::closed);
    finisher_.wake();
  }

  void hurry() {
    servers_.hurry();
    settling_until_ = loop_.now() + 2s;
    finisher_.wake();
  }

  // After a hand-over, this watches the clients leave.
  void continue_finishing() {
    if (vitals_.draining) return;
    const bool settling = loop_.now() < settling_until_;
    finish_timer_.wake_at(loop_.now() + (settling ? 2ms : 50ms));
    const Servers::Progress progress = servers_.continue_hand_over();
    if (settling && progress.settled) {
      settling_until_ = {};
      notify(&wire::Notice::mutable_settled);
    }
    if (progress.finished && !parent_.awaits_restart()) {
      spdlog::info("process {} has finished its requests", ::getpid());
      shut_down(true);
    }
  }

  // A reload waits for this thread, so it needs one of its own, and the loop must outlast it.
  // Signals that come during a reload make one more.
  void start_reload_or_stop() {
    if (reloading_) return;
    if (drained_) loop_.stop();
    if (drained_ || reload_asked_by_.empty()) return;
    try {
      reloader_ = std::jthread([this, who = std::exchange(reload_asked_by_, {})] { reload(who); });
      reloading_ = true;
    } catch (const std::system_error& error) {
      parent_.end_reload(false);
      spdlog::error("the reload failed, and the earlier policy stays: {}", error.what());
    }
  }

  void reload(const std::string& who) {
    name_this_thread("reloader");
    try {
      const ChangeGate::Pass pass(manager_.gate());
      manager_.reload(who);
    } catch (const Superseded&) {  // NOLINT(bugprone-empty-catch): the new child has read the file
    } catch (const std::exception& error) {
      spdlog::error("the reload failed, and the earlier policy stays: {}", error.what());
    }
    loop_.post([this] {
      reloading_ = false;
      start_reload_or_stop();
    });
  }

  void shut_down(bool at_once) {
    if (!vitals_.draining.exchange(true)) announce_stop();
    // A balancer needs time to notice. Meanwhile, clients are told to open new connections.
    if (!at_once && !vitals_.handed_over && loop_.now() < serves_until_) {
      servers_.hurry();
      stop_timer_.wake_at(std::min(serves_until_, loop_.now() + 1s));
      return;
    }
    servers_.drain(at_once ? 0s : manager_.policy()->config().shim.drain_timeout);
    if (!stopper_.joinable()) start_stopper();
  }

  void announce_stop() {
    serves_until_ = loop_.now() + manager_.policy()->config().daemon.stop_delay;
    parent_.end_restart({.failure = "the daemon is stopping", .version = {}}, true);
    if (manager_.gate().state() == ChangeGate::State::holding)
      manager_.gate().set(ChangeGate::State::closed);
  }

  void start_stopper() {
    stopper_ = std::jthread([this] {
      servers_.stop_when_drained();
      loop_.post([this] {
        drained_ = true;
        start_reload_or_stop();
      });
    });
  }

  ParentLink& parent_;
  Loop& loop_;
  SharedMemory shared_memory_;
  Manager manager_;
  Vitals vitals_;
  Servers servers_;
  std::vector<std::jthread> helpers_;
  std::jthread stopper_;
  bool drained_ = false;
  std::jthread reloader_;
  bool reloading_ = false;
  std::string reload_asked_by_;  // empty unless a signal is waiting for its reload
  ResourceKeeper resources_{manager_.shared().ledger, shared_memory_};
  std::map<std::string, Instant> logged_until_;
  Instant settling_until_;  // the parent may be waiting for the `settled` notice
  Instant serves_until_;    // the end of daemon.stop_delay

  Job order_reader_{loop_, [this] { on_orders(); }};
  Readiness order_readiness_{&order_reader_};
  Job pauser_{loop_, [this] { continue_pausing(); }};
  Timer pause_timer_{loop_, pauser_};
  Job finisher_{loop_, [this] { continue_finishing(); }};
  Timer finish_timer_{loop_, finisher_};
  Job delayed_stop_{loop_, [this] {
                      if (!stopper_.joinable()) shut_down(false);
                    }};
  Timer stop_timer_{loop_, delayed_stop_};
  Job timeline_sampler_{loop_, [this] { sample_timeline(); }};
  Timer timeline_timer_{loop_, timeline_sampler_};
  Job upkeep_{loop_, [this] {
                upkeep_timer_.wake_at(loop_.now() + 1s);
                maintain_resources();
                log_new_problems();
                manager_.maintain();
              }};
  Timer upkeep_timer_{loop_, upkeep_};
};

}  // namespace

int run_child(ChildStart start) {
  fit_allocator_to_limits();
  make_room_for_descriptors(start.shared_memory);
  ParentLink parent(std::move(start.requests), std::move(start.events), start.source);
  try {
    Heartbeat heartbeat(parent);
    Loop loop;
    Heartbeat::Pulse pulse(heartbeat, loop, Heartbeat::slow_work_patience);
    pulse.renew();
    Daemon daemon(start, parent, loop, heartbeat);
    daemon.start(std::move(start.listeners), start.replaces_another);
    daemon.serve();
    return 0;
  } catch (const std::exception& error) {
    wire::Notice notice;
    notice.set_failed(std::string(error.what()).substr(0, MessageSocket::max_bytes / 2));
    parent.notify(notice);
    return 1;
  }
}

}  // namespace edgelimit
