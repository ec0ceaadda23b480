// The state of a Fleet, which RedisReservation uses too. The members from `loop` on belong to the
// fleet's thread, except that any thread may call `loop.post`.
#pragma once

#include "fleet/ban_feed.h"
#include "fleet/counter_cache.h"
#include "fleet/feed.h"
#include "fleet/shared_secret.h"
#include "fleet/usage_reporter.h"

namespace edgelimit {

struct Fleet::State {
  State(const Config::Fleet& config, std::string node_id, Limiter& its_limiter,
        Callbacks callbacks);

  // Returns unused permits to their lease, or else to Redis. Safe on any thread.
  void give_back(const SharedCounter& counter, std::uint32_t permits, std::int64_t mark);

  // On the fleet's thread.
  void tick();
  void report_usage(Instant now);
  void settle(const CounterCache::Settlement& settlement);
  void on_event(std::string_view event, Nanos age);
  void on_new_epoch();

  Limiter& limiter;
  const std::uint64_t key_secret;  // the same on every node
  const std::string name;
  const std::string node_name;
  const std::function<void(Source, Nanos)> on_block;
  CounterCache cache;
  std::atomic<Nanos> timeout;
  // How many nodes were last seen. It lies with the accounts, so it outlives the process.
  std::atomic<std::uint32_t>& sharers = limiter.tables().accounts->header().fleet_size;
  std::atomic<std::uint64_t> admitted_alone{0};
  std::atomic<bool> stopped{false};

  std::mutex status_mutex;
  FleetStatus status;

  Loop loop;
  RedisClient redis;
  SharedCounters counters;
  SharedSecret value_secret;
  FleetFeed feed;
  UsageRecords records;
  UsageReporter usage{loop, *limiter.tables().accounts, records, counters};
  std::optional<BanFeed> ban_feed;
  bool has_bans = false;
  Job ticker{loop, [this] { tick(); }};
  Timer tick_timer{loop, ticker};
  Nanos known_for{};
  std::set<std::uint64_t> own_blocks;  // posted, and not yet read back
  Instant next_exchange;
  Instant troubled_at;
  Instant full_until;
  // Being still on the way to Redis is not worth a warning at first.
  Instant warn_from = std::chrono::steady_clock::now() + 2s;
  std::optional<Instant> stop_at;
  bool handed_over = false;
};

}  // namespace edgelimit
