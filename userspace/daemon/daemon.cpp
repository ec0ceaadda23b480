#include "daemon/daemon.h"

#include <fcntl.h>
#include <sched.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>
#include <deque>

#include "certificates/tls_contexts.h"
#include "control/service/control_service.h"
#include "daemon/http_thread.h"
#include "daemon/privileges.h"
#include "daemon/resource_keeper.h"
#include "hook/http_hook.h"
#include "hook/rpc_hooks.h"
#include "monitor/monitor_service.h"
#include "net/socket.h"
#include "rpc/rpc_server.h"
#include "shim/shim_service.h"

namespace edgelimit {
namespace {

constexpr int max_hook_call_bytes = 1 << 20;
constexpr int max_control_call_bytes = 64 << 20;

// Before any thread is started, so that all inherit the mask.
Fd take_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGXFSZ}) sigaddset(&signals, each);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(::signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
}

void make_room_for_descriptors(const Fd& any) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  // Once there are threads, each doubling of the descriptor table stalls them for some 20 ms, just
  // as a flood begins. It never shrinks, so it is grown now.
  const Fd high(::fcntl(any.get(), F_DUPFD_CLOEXEC, std::min<rlim_t>(limit.rlim_cur, 1 << 17) - 1));
}

unsigned usable_cpus() {
  cpu_set_t cpus;
  return ::sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? static_cast<unsigned>(CPU_COUNT(&cpus))
                                                          : 1;
}

class Daemon {
 public:
  Daemon(Fd signals, const Config& config, ConfigSource source,
         const std::function<ConfigSource()>& read_source)
      : signals_(std::move(signals)),
        manager_(loop_, config, std::move(source), read_source),
        control_server_({config.daemon.control}, config.daemon.control_tls),
        hook_server_(config.hook.grpc_listen, config.hook.tls) {
    vitals_.workers = config.daemon.workers != 0 ? config.daemon.workers : usable_cpus();
    vitals_.open_connections = [this] {
      std::uint64_t sum = 0;
      for (HttpThread& worker : workers_) sum += worker.server().open_connections();
      return sum;
    };
    monitor_ledger_.set_capacity({16 << 20, reserved_descriptors() / 8, unbounded, unbounded});
    open_listeners(config);
    manager_.attach_at_start();
    loop_.watch(signals_.get(), signal_readiness_);
  }

  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;

  ~Daemon() {
    manager_.fetcher().stop();
    if (manager_.fleet() != nullptr) manager_.fleet()->stop();
    helpers_.clear();
    const Endpoint control = manager_.policy()->config().daemon.control;
    if (control.is_unix()) ::unlink(control.path.c_str());
  }

  void start() {
    const std::shared_ptr<const Policy> policy = manager_.policy();
    const Config& config = policy->config();
    run_unprivileged(config.daemon.user, [&] { start_threads(config); });
    resources_.measure_at_rest();
    maintain_resources();
    if (config.shim.upstream.empty() && config.hook.listen.empty() &&
        config.hook.grpc_listen.empty()) {
      spdlog::warn("neither shim.upstream nor a hook is set, so no request is limited");
    }
    spdlog::info("ready: {} workers; control at {}", vitals_.workers, config.daemon.control.text());
  }

  void serve() {
    upkeep_.wake();
    loop_.run();
  }

 private:
  void open_listeners(const Config& config) {
    const std::shared_ptr<const TlsServer> hook_tls = load_mutual_tls(config.hook.tls);
    std::vector<HttpService*> shims;
    std::vector<HttpService*> hooks;
    for (unsigned i = 0; i < vitals_.workers; ++i) {
      WorkerContext& context = worker_contexts_.emplace_back(manager_.shared());
      HttpThread& worker = workers_.emplace_back(manager_.shared().ledger);
      shims.push_back(&worker.add_service<ShimService>(worker.loop(), context,
                                                       manager_.shim_setups().published()));
      hooks.push_back(&worker.add_service<HttpHookService>(worker.loop(), context, hook_tls));
    }
    const auto open = [&](std::string_view what, const std::vector<Endpoint>& endpoints,
                          const std::vector<HttpService*>& services, bool tls) {
      for (const Endpoint& endpoint : endpoints) {
        std::vector<Fd> listeners = listen_on(endpoint, workers_.size());
        for (std::size_t i = 0; i < listeners.size(); ++i) {
          workers_[i].server().listen(std::move(listeners[i]), *services[i],
                                      tls && !endpoint.is_unix());
        }
        if (!listeners.empty()) spdlog::info("{} listens on {}", what, endpoint.text());
      }
    };
    open("the shim", config.shim.listen, shims, false);
    open("the shim's TLS", config.shim.tls.listen, shims, true);
    open("the hook", config.hook.listen, hooks, hook_tls != nullptr);
    if (config.daemon.metrics) {
      HttpService& service = monitor_.add_service<MonitorService>(manager_, vitals_);
      for (Fd& listener : listen_on(*config.daemon.metrics, 1))
        monitor_.server().listen(std::move(listener), service, false);
    }
  }

  // What can fail comes first, while nothing is waiting for the manager yet.
  void start_threads(const Config& config) {
    if (!config.hook.grpc_listen.empty())
      hook_server_.start(rpc_hooks_.services(), static_cast<int>(vitals_.workers),
                         max_hook_call_bytes);
    control_server_.start({control_.service()}, 2, max_control_call_bytes);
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
    for (std::size_t i = 0; i < workers_.size(); ++i)
      workers_[i].start(fmt::format("worker-{}", i));
    if (config.daemon.metrics) monitor_.start("monitor");
  }

  void maintain_resources() {
    resources_.maintain(manager_.policy()->config().shim.upstream.size(), loop_.now());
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
    std::vector<std::string> problems = shared.proxies.problems(now);
    // Another thread stops the gRPC server once the daemon drains.
    if (!vitals_.draining) {
      manager_.problems().set("gRPC", problems.emplace_back(hook_server_.problem(now)));
      std::erase(problems, "");
    }
    for (const std::string& problem : problems) {
      if (is_new(problem)) spdlog::warn("{}", problem);
    }
  }

  void on_signals() {
    for (signalfd_siginfo signal{}; ::read(signals_.get(), &signal, sizeof(signal)) > 0;) {
      if (signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGINT) shut_down();
      if (signal.ssi_signo != SIGHUP) continue;
      reload_asked_by_ = fmt::format("SIGHUP (uid {}, pid {})", signal.ssi_uid, signal.ssi_pid);
      start_reload_or_stop();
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
      spdlog::error("the reload failed, and the earlier policy stays: {}", error.what());
    }
  }

  void reload(const std::string& who) {
    name_this_thread("reloader");
    try {
      manager_.reload(who);
    } catch (const std::exception& error) {
      spdlog::error("the reload failed, and the earlier policy stays: {}", error.what());
    }
    loop_.post([this] {
      reloading_ = false;
      start_reload_or_stop();
    });
  }

  // The waiting is done on another thread, because calls in progress still need this one.
  void shut_down() {
    const bool again = vitals_.draining.exchange(true);
    spdlog::info(again ? "stopping now" : "draining; a second signal stops at once");
    for (HttpThread& worker : workers_)
      worker.drain(again ? 0s : manager_.policy()->config().shim.drain_timeout);
    if (again) return;
    stopper_ = std::jthread([this] {
      for (HttpThread& worker : workers_) worker.join();
      monitor_.drain(0s);
      monitor_.join();
      hook_server_.stop();
      control_server_.stop();
      loop_.post([this] {
        drained_ = true;
        start_reload_or_stop();
      });
    });
  }

  Fd signals_;
  Loop loop_;
  Manager manager_;
  Vitals vitals_;
  ControlService control_{manager_, vitals_};
  RpcHooks rpc_hooks_{manager_.shared()};
  RpcServer control_server_;
  RpcServer hook_server_;
  std::deque<WorkerContext> worker_contexts_;
  std::deque<HttpThread> workers_;
  Ledger monitor_ledger_;  // its own, so that neither a flood nor scrapers can starve the other
  HttpThread monitor_{monitor_ledger_};
  std::vector<std::jthread> helpers_;
  std::jthread stopper_;
  bool drained_ = false;
  std::jthread reloader_;
  bool reloading_ = false;
  std::string reload_asked_by_;  // empty unless a signal is waiting for its reload
  ResourceKeeper resources_{manager_.shared().ledger};
  std::map<std::string, Instant> logged_until_;

  Job signal_reader_{loop_, [this] { on_signals(); }};
  Readiness signal_readiness_{&signal_reader_};
  Job upkeep_{loop_, [this] {
                upkeep_timer_.wake_at(loop_.now() + 1s);
                maintain_resources();
                log_new_problems();
                manager_.maintain();
              }};
  Timer upkeep_timer_{loop_, upkeep_};
};

}  // namespace

void run_daemon(const std::function<ConfigSource()>& read_source) {
  fit_allocator_to_limits();
  Fd signals = take_signals();
  make_room_for_descriptors(signals);
  const ConfigSource source = read_source();
  Daemon daemon(std::move(signals), load_config(source), source, read_source);
  daemon.start();
  daemon.serve();
}

}  // namespace edgelimit
