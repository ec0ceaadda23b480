#include "upstream/upstreams.h"

#include <spdlog/spdlog.h>

#include "net/socket.h"

namespace edgelimit {
namespace {

constexpr Nanos skip_time = 2s;
constexpr unsigned checks_to_fail = 2;
// A burst of requests that no server could answer must not be enough to rest one.
constexpr unsigned failures_to_rest = 5;
constexpr Nanos failing_time_to_rest = 1s;
constexpr Nanos shortest_rest = 2s;
constexpr Nanos longest_rest = 30s;

std::vector<Endpoint> endpoints_of(const Url& url) {
  if (!url.socket_path.empty()) return {{.address = {}, .path = url.socket_path}};
  std::vector<Endpoint> endpoints;
  for (const Address& address : resolve(url.host)) endpoints.push_back({address, url.port});
  std::ranges::sort(endpoints);
  return endpoints;
}

}  // namespace

std::string Backend::name() const {
  if (endpoint.is_unix() || Address::parse_literal(url.host)) return url.text;
  return fmt::format("{} at {}", url.text, endpoint.text());
}

Backend::State Backend::state(Instant now) const {
  return down_ ? State::down : state_for_choice(Holder{}, now);
}

Backend::State Backend::state_for_choice(const Holder& client, Instant now) const {
  if (skip_until_.load() > now) return State::down;
  if (failed_checks_ >= checks_to_fail) return State::unhealthy;
  return rests_until_.load() > now && is_failing_for(client) ? State::resting : State::up;
}

// A server that fails at once has the fewest requests in progress, and would get them all.
std::uint32_t Backend::load(const Holder& client, Instant now) const {
  if (full_until_.load() > now) return std::numeric_limits<std::uint32_t>::max();
  const unsigned failures = failures_;
  const bool lately = failures != 0 && now - last_failure_.load() < failing_time_to_rest / 4;
  return in_progress() + (lately && is_failing_for(client) ? failures : 0);
}

// Anyone who knows a request that fails on every server can make a run of failures. So a principal
// is kept away only once the server has failed it too, or has failed several other principals.
bool Backend::is_failing_for(const Holder& client) const {
  return client.kind != Holder::Kind::principal || failed_principals_.back() != 0 ||
         std::ranges::any_of(failed_principals_,
                             [&](const auto& failed) { return failed == client.key; });
}

void Backend::note_failed_client(const Holder& client) {
  if (client.kind != Holder::Kind::principal) return;
  for (auto& failed : failed_principals_) {
    std::uint64_t found = 0;
    if (failed.compare_exchange_strong(found, client.key) || found == client.key) return;
  }
}

void Backend::forget_failures() {
  failures_ = 0;
  for (auto& failed : failed_principals_) failed = 0;
}

std::string Backend::trouble() const {
  const std::scoped_lock lock(mutex_);
  return trouble_;
}

void Backend::set_trouble(std::string_view why) {
  const std::scoped_lock lock(mutex_);
  trouble_ = why;
}

void Backend::on_connected() {
  if (full_since_.load() != Instant{}) full_since_ = Instant{};
  if (!down_ || !down_.exchange(false)) return;
  skip_until_ = Instant{};
  spdlog::info("{} is up", name());
}

void Backend::on_unreachable(std::string_view why, Instant now) {
  set_trouble(why);
  skip_until_ = now + skip_time;
  if (!down_.exchange(true)) spdlog::warn("cannot connect to {}: {}", name(), why);
}

void Backend::on_backlog_full(Instant now) {
  full_until_ = now + 100ms;
  Instant since{};
  if (!full_since_.compare_exchange_strong(since, now) && now - since > skip_time)
    on_unreachable("it accepts no connections, and its backlog is full", now);
}

void Backend::on_health_check(std::string_view failure) {
  if (failure.empty()) {
    if (failed_checks_.exchange(0) >= checks_to_fail)
      spdlog::info("{} passes its health check", name());
    on_connected();
    return;
  }
  if (!down_) set_trouble(failure);
  if (++failed_checks_ == checks_to_fail)
    spdlog::warn("{} fails its health check: {}", name(), failure);
}

Upstreams::Upstreams(const std::vector<Url>& urls, const Upstreams* earlier)
    : totals_(earlier != nullptr ? earlier->totals_ : std::make_shared<Totals>()) {
  for (const Url& url : urls) {
    std::vector<std::shared_ptr<Backend>> before;
    for (const Group& group :
         earlier != nullptr ? std::span(earlier->groups_) : std::span<const Group>{}) {
      if (group.url == url) before = group.backends;
    }
    const std::vector<Endpoint> endpoints = endpoints_of(url);
    Group& group =
        groups_.emplace_back(Group{url, endpoints.empty() ? before : decltype(before){}});
    for (const Endpoint& endpoint : endpoints) {
      const auto kept = std::ranges::find(before, endpoint, &Backend::endpoint);
      group.backends.push_back(kept != before.end() ? *kept
                                                    : std::make_shared<Backend>(url, endpoint));
    }
    std::ranges::copy(group.backends, std::back_inserter(backends_));
  }
}

const std::shared_ptr<Backend>& Upstreams::pick(const std::vector<const Backend*>& tried,
                                                const Holder& client, Instant now) const {
  static const std::shared_ptr<Backend> none;
  if (backends_.size() == 1) return tried.empty() ? backends_.front() : none;
  const std::shared_ptr<Backend>* best = &none;
  std::pair<Backend::State, std::uint32_t> best_rank;
  std::size_t passed_over = 0;
  // The turn goes round the URLs, so that one with many addresses gets no more than the others.
  const std::size_t turn = turn_.load(std::memory_order_relaxed);
  for (std::size_t step = 0; step < groups_.size(); ++step) {
    const auto& backends = groups_[(turn + step) % groups_.size()].backends;
    for (std::size_t i = 0; i < backends.size(); ++i) {
      const auto& backend = backends[((turn + step) / groups_.size() + i) % backends.size()];
      if (std::ranges::count(tried, backend.get()) != 0) continue;
      const std::pair rank{backend->state_for_choice(client, now), backend->load(client, now)};
      if (best != &none && rank >= best_rank) continue;
      best = &backend;
      best_rank = rank;
      passed_over = step;
    }
  }
  // Those passed over use up their turns, so the next in line does not get the load of both.
  turn_.fetch_add(1 + passed_over, std::memory_order_relaxed);
  return *best;
}

void Upstreams::on_answer(Backend& backend, unsigned status, const Holder& client,
                          Instant now) const {
  // Reading first keeps the workers from fighting over the cache line.
  if (backend.timeouts != 0) backend.timeouts = 0;
  if (status == 500 || (status >= 502 && status <= 504))
    return on_failure(backend, fmt::format("answered {}", status), client, now);
  totals_->answered.fetch_add(1, std::memory_order_relaxed);
  if (backend.failures_ == 0) return;
  backend.forget_failures();
  if (backend.rests_until_.exchange({}) != Instant{})
    spdlog::info("{} answers again", backend.name());
}

// If all servers fail, the fault is in what they share, and resting some would only overload the
// others when that is mended.
void Upstreams::on_failure(Backend& backend, std::string_view why, const Holder& client,
                           Instant now) const {
  totals_->failed.fetch_add(1, std::memory_order_relaxed);
  // Failures that lie far apart, on a quiet server, are no run.
  if (now - backend.last_failure_.exchange(now) > 2 * longest_rest) backend.forget_failures();
  const unsigned failures = ++backend.failures_;
  backend.note_failed_client(client);
  if (failures == 1) backend.first_failure_ = now;
  const Nanos failing_for = now - backend.first_failure_.load();
  if (failures < failures_to_rest || failing_for < failing_time_to_rest ||
      std::ranges::none_of(
          backends_,
          [&](const auto& other) {
            return other->failures_ == 0 && other->state(now) == Backend::State::up;
          }))
    return;
  backend.set_trouble(why);
  const Instant until = now + std::clamp(failing_for, shortest_rest, longest_rest);
  if (backend.rests_until_.exchange(until) == Instant{})
    spdlog::warn("{} keeps failing, and is rested: it {}", backend.name(), why);
}

std::vector<std::string> Upstreams::problems(Instant now) const {
  using enum Backend::State;
  std::vector<std::string> problems;
  for (const Group& group : groups_) {
    if (group.backends.empty()) {
      problems.push_back(fmt::format("upstream {} does not resolve", group.url.text));
    } else if (std::ranges::all_of(group.backends, [&](const auto& each) {
                 return each->state(now) >= unhealthy;
               })) {
      const Backend& first = *group.backends.front();
      problems.push_back(fmt::format(
          "upstream {} {}: {}", group.url.text,
          first.state(now) == down ? "is down" : "fails its health check", first.trouble()));
    }
    for (const auto& backend : group.backends) {
      if (const unsigned timeouts = backend->timeouts; timeouts >= 3) {
        problems.push_back(
            fmt::format("upstream {} has answered none of its last {} requests in time",
                        backend->name(), timeouts));
      } else if (backend->state(now) == resting) {
        problems.push_back(fmt::format("upstream {} keeps failing, and is rested: it {}",
                                       backend->name(), backend->trouble()));
      }
    }
  }
  return problems;
}

}  // namespace edgelimit
