#include "fleet/fleet.h"

#include <spdlog/spdlog.h>

#include "fleet/fleet_state.h"

namespace edgelimit {
namespace {

constexpr Nanos tick_interval = 25ms;
constexpr Nanos exchange_interval = 200ms;
// After trouble, the other nodes get this long to reappear before they are counted as gone.
constexpr Nanos regroup_time = 5s;

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Tells another thread whether Redis took something. If the work is dropped, as it is when an
// allocation fails, the answer is no.
class Confirmation {
 public:
  Confirmation() = default;
  Confirmation(const Confirmation&) = delete;
  Confirmation& operator=(const Confirmation&) = delete;
  ~Confirmation() { give(false); }

  std::future<bool> future() { return promise_.get_future(); }
  void give(bool taken) {
    if (!std::exchange(given_, true)) promise_.set_value(taken);
  }

 private:
  std::promise<bool> promise_;
  bool given_ = false;
};

// The name of a ban on a key starts with the tags of that key's values.
ChosenValues values_in(const Ban& ban) {
  const std::string name = ban.kind == Ban::Kind::key ? ban.name() : "";
  std::string_view words = name;
  ChosenValues values{};
  for (std::uint64_t& value : values) {
    value = parse_value_tag(take_until(words, ' ')).value_or(0);
    if (value == 0) break;
  }
  return values;
}

}  // namespace

Fleet::State::State(const Config::Fleet& config, std::string node_id, Limiter& its_limiter,
                    Callbacks callbacks)
    : limiter(its_limiter),
      key_secret(fingerprint(config.name)),
      name(config.name),
      node_name(config.node.empty() ? host_name() : config.node),
      on_block(std::move(callbacks.on_block)),
      timeout(config.timeout),
      redis(loop, config),
      counters(redis, config.name),
      value_secret(redis, config.name),
      feed(redis, config.name, std::move(node_id),
           {.on_event = [this](std::string_view event, Nanos age) { on_event(event, age); },
            .on_known =
                [this](std::uint64_t source, Nanos age) {
                  if (source != 0 && age < known_for)
                    limiter.sources().mark_known({source}, known_for - age, loop.now());
                },
            .on_changes = std::move(callbacks.on_changes),
            .on_new_epoch =
                [this, also = std::move(callbacks.on_new_epoch)] {
                  on_new_epoch();
                  also();
                }}),
      records(redis, config.name) {
  if (sharers == 0) sharers = 1;
  limiter.tables().accounts->join_fleet(key_secret);
  status.problem = "connecting to Redis";
  ticker.wake();
}

void Fleet::State::give_back(const SharedCounter& counter, std::uint32_t permits,
                             std::int64_t mark) {
  if (stopped || cache.put_back(counter, permits, mark)) return;
  loop.post([this, settlement = CounterCache::Settlement{counter, permits, mark}] {
    settle(settlement);
  });
}

void Fleet::State::settle(const CounterCache::Settlement& settlement) {
  if (settlement.mark == 0) {
    counters.add(settlement.counter, settlement.permits, [this, settlement] {
      cache.owe(settlement.counter, settlement.permits, settlement.matters_until, loop.now());
    });
    return;
  }
  counters.refund(settlement.counter, settlement.permits, settlement.mark,
                  [this, key = settlement.counter.key] {
                    cache.lift_refusal(key);
                    feed.post_event(fmt::format("free {:x}", key));
                  });
}

void Fleet::State::tick() {
  const Instant now = loop.now();
  // The timer is set first, so that a tick cut short by a failed allocation is not the last.
  tick_timer.wake_at(now + tick_interval);
  if (stop_at && now >= *stop_at) loop.stop();
  redis.tick(timeout);
  const auto reachable = [this](const SharedCounter& counter) {
    return counters.is_reachable(counter);
  };
  for (const auto& settlement : cache.sweep(now, reachable)) settle(settlement);

  std::string problem = redis.problem();
  if (problem.empty() && !stop_at && !handed_over) value_secret.tick(now);
  if (!stop_at && !handed_over &&
      (now >= next_exchange || (problem.empty() && feed.nodes().empty()))) {
    next_exchange = now + exchange_interval;
    feed.exchange();
    if (ban_feed && has_bans && problem.empty()) ban_feed->exchange();
  }
  if (!problem.empty()) troubled_at = now;
  const auto seen = static_cast<std::uint32_t>(feed.nodes().size());
  if (seen > sharers || (seen != 0 && !handed_over && now - troubled_at > regroup_time))
    sharers = seen;
  report_usage(now);
  if (counters.take_lack_of_room()) full_until = now + 10s;

  const std::scoped_lock lock(status_mutex);
  if (problem.empty() && !status.problem.empty()) {
    spdlog::info("fleet limits are in force; {} requests have been admitted on this node's share",
                 admitted_alone.load());
    warn_from = now;
  } else if (!problem.empty() && now >= warn_from) {
    warn_from = Instant::max();
    spdlog::warn("fleet degraded, enforcing 1/{} of each limit: {}", sharers.load(), problem);
  }
  status = {std::move(problem), feed.nodes(), redis.commands_sent(), admitted_alone,
            now < full_until};
}

void Fleet::State::report_usage(Instant now) {
  usage.set_regrouping(now - troubled_at <= regroup_time);
  // The newer process shares the accounts, and reports them.
  if (handed_over) return;
  if (!feed.epoch().empty()) usage.note_redis_run(fingerprint(feed.epoch()));
  usage.report(stop_at.has_value());
}

void Fleet::State::on_event(std::string_view event, Nanos age) {
  const std::string_view type = take_until(event, ' ');
  const std::uint64_t key = parse_number<std::uint64_t>(take_until(event, ' '), 16).value_or(0);
  if (key == 0 || handed_over) return;
  if (type == "free") cache.lift_refusal(key);
  if (type == "reset") {
    cache.forget(key);
    limiter.sources().forget({key});
    limiter.forget(key, Now::read());
  }
  const std::chrono::milliseconds duration{parse_number<std::int32_t>(event).value_or(0)};
  // Its own blocks come back to a node too, and one that it has lifted since must stay lifted.
  if (type == "block" && duration > age && own_blocks.erase(key) == 0) {
    limiter.sources().block({key}, duration - age, loop.now());
    on_block({key}, duration - age);
  }
}

void Fleet::State::on_new_epoch() {
  troubled_at = loop.now();
  value_secret.offer_again();
  own_blocks.clear();
  SourceTable& sources = limiter.sources();
  for (std::size_t shard = 0; shard < sources.shard_count(); ++shard) {
    for (const SourceRow& row : sources.rows(shard, loop.now())) {
      // Posting renews a mark, so only the younger half is passed on.
      if (el_is_known(&row.record, (loop.now() + known_for / 2).time_since_epoch().count()))
        feed.post_known(row.source.key);
    }
  }
}

Fleet::Fleet(const Config::Fleet& config, std::string node_id, Limiter& limiter,
             Callbacks callbacks)
    : state_(std::make_unique<State>(config, std::move(node_id), limiter, std::move(callbacks))) {}

Fleet::~Fleet() {
  state_->stopped = true;
}

void Fleet::share_bans(BanTable& table, std::function<void(std::vector<Ban>)> on_records) {
  State& state = *state_;
  state.ban_feed.emplace(state.redis, state.name, table,
                         [&state, pass_on = std::move(on_records)](std::vector<Ban> records) {
                           for (const Ban& ban : records) {
                             if (ban.is_lifted()) state.cache.lift_refusal(ban.fleet_counter);
                           }
                           pass_on(std::move(records));
                         });
}

void Fleet::run() {
  state_->loop.run();
}

void Fleet::stop() {
  state_->loop.post([&state = *state_] {
    state.stop_at = state.loop.now() + 100ms;
    const auto always = [](const SharedCounter&) { return true; };
    for (int quarter = 0; quarter < 4; ++quarter) {
      for (const auto& settlement : state.cache.sweep(state.loop.now() + 2s, always))
        state.settle(settlement);
    }
    if (!state.handed_over) state.feed.leave();
  });
}

void Fleet::hand_over() {
  state_->loop.post([&state = *state_] { state.handed_over = true; });
}

void Fleet::take_over() {
  state_->feed.skip_past_events();
}

void Fleet::configure(const Config& config, const std::string& policy_version) {
  state_->timeout = config.fleet.timeout;
  const bool has_bans = std::ranges::any_of(
      config.rules, [](const RuleSpec& spec) { return !spec.rule.ban.empty(); });
  state_->loop.post(
      [&state = *state_, policy_version, has_bans, known_for = config.kernel.known_for,
       max_values = config.limits.max_rule_counters, max_keys = config.fleet.max_keys] {
        state.has_bans = has_bans;
        state.counters.set_max_values(max_values);
        state.counters.set_max_keys(max_keys);
        state.known_for = known_for;
        state.feed.describe_node(policy_version + " " + state.node_name, known_for);
      });
}

void Fleet::share_secret(const Digest& own, std::function<void(const Digest&)> on_change) {
  state_->loop.post([&state = *state_, own, on_change = std::move(on_change)] {
    state.value_secret.start(own, on_change);
  });
}

FleetStatus Fleet::status() {
  const std::scoped_lock lock(state_->status_mutex);
  return state_->status;
}

const std::string& Fleet::node_name() const {
  return state_->node_name;
}

void Fleet::announce_block(Source source, Nanos duration) {
  state_->loop.post([&state = *state_, source, duration] {
    if (state.redis.problem().empty()) state.own_blocks.insert(source.key);
    state.feed.post_event(fmt::format("block {:x} {}", source.key, duration / 1ms));
    state.feed.exchange();
  });
}

void Fleet::announce_known(Source source) {
  state_->loop.post([&feed = state_->feed, source] { feed.post_known(source.key); });
}

std::future<bool> Fleet::announce_changes(std::vector<FleetChange> changes) {
  const auto result = std::make_shared<Confirmation>();
  state_->loop.post([&feed = state_->feed, changes = std::move(changes), result] {
    feed.post_changes(changes, [result](bool posted) { result->give(posted); });
  });
  return result->future();
}

std::future<bool> Fleet::forget(std::uint64_t owner) {
  const auto result = std::make_shared<Confirmation>();
  state_->loop.post([&state = *state_, owner, result] {
    state.counters.forget(owner, [&state, owner, result](bool complete) {
      if (!state.stopped) {
        state.cache.forget(owner);
        state.feed.post_event(fmt::format("reset {:x}", owner));
        state.feed.exchange();
      }
      result->give(complete);
    });
  });
  return result->future();
}

std::future<bool> Fleet::empty_counters(std::vector<Ban> bans) {
  std::erase_if(bans, [](const Ban& ban) { return ban.fleet_counter == 0; });
  const auto result = std::make_shared<Confirmation>();
  if (bans.empty()) result->give(true);
  std::future<bool> future = result->future();
  state_->loop.post([&state = *state_, bans = std::move(bans), result] {
    const auto left = std::make_shared<std::size_t>(2 * bans.size());
    for (const Ban& ban : bans) {
      const ChosenValues values = values_in(ban);
      // A rule that counts failures has a second counter, under the inverse key.
      for (const std::uint64_t key : {ban.fleet_counter, ~ban.fleet_counter}) {
        state.counters.erase({key, ban.owner, {}, values},
                             [&state, key, left, result](bool erased) {
                               if (erased) state.cache.lift_refusal(key);
                               if (!erased || --*left == 0) result->give(erased);
                             });
      }
    }
  });
  return future;
}

}  // namespace edgelimit
