#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "policy/policy.h"
#include "telemetry/latencies.h"
#include "telemetry/traffic.h"

namespace edgelimit {

enum class Count : std::uint8_t {
  strikes,
  blocks,
  bans,
  held,
  denied,
  overloaded,
  malformed,
  too_many_connections,
  unrouted,    // no pool takes it
  redirected,  // to HTTPS
  upstream_unreachable,
  upstream_timeout,
  upstream_broken,
  upstream_retries,
  log_lines_dropped,
  size
};

struct Histogram {
  static constexpr std::array<Nanos, 15> bounds{
      250us, 500us, 1ms, 2500us, 5ms, 10ms, 25ms, 50ms, 100ms, 250ms, 500ms, 1s, 2500ms, 10s, 60s};

  std::array<std::uint64_t, bounds.size() + 1> counts{};
  Nanos sum{};
};

struct Event {
  enum class Type : std::uint8_t {
    refusal,
    dry_run_refusal,
    block,
    shed,
    overload,
    overload_over,
    ban,
    dry_run_ban
  };

  Type type = Type::refusal;
  WallTime time;
  Address address;
  std::string principal;
  std::string rule;
  std::string pool;
  std::string request_id;
  std::string method;
  std::string path;
  Nanos wait{};  // until it is admitted again, or the block or ban ends
};
constexpr std::array<std::string_view, 8> event_type_names{
    "refusal",  "dry_run_refusal", "block", "shed",
    "overload", "overload_over",   "ban",   "dry_run_ban"};

struct Totals {
  struct Series {
    std::string rule;
    std::string route;
    std::string tier;
    Outcome outcome;

    auto operator<=>(const Series&) const = default;
  };

  std::map<Series, std::uint64_t> requests;  // each request once, under the rule that decided
  std::map<Series, std::uint64_t> trips;     // every rule that refused or delayed, or would have
  std::map<std::string, std::uint64_t, std::less<>> rejected_tokens;  // by reason
  std::array<std::uint64_t, static_cast<std::size_t>(Count::size)> counts{};
  std::array<std::uint64_t, exempt_by_names.size()> exemptions{};
  std::array<Histogram, 2> latency{};  // passed, delayed

  std::uint64_t operator[](Count count) const { return counts.at(static_cast<std::size_t>(count)); }
  std::array<std::uint64_t, outcome_names.size()> by_outcome() const;
};

// The part of what the meters have seen that is cheap enough to read every few seconds.
struct Activity {
  using Outcomes = std::array<std::uint64_t, outcome_names.size()>;
  using Counts = decltype(Totals::counts);
  using PoolLatencies = std::map<std::string, Latencies, std::less<>>;

  Outcomes outcomes{};      // since the start
  Counts counts{};          // since the start
  PoolLatencies latencies;  // since it was last read
};

// What one thread has seen. Its lock is contended only while someone is reading it.
class Meter {
 public:
  static constexpr std::size_t max_events = 1024;
  static constexpr std::size_t max_log_bytes = 8 << 20;

  void add(Count count);
  void count_request(const Plan& plan, const Rule* rule, const Principal* principal,
                     Outcome outcome);
  void count_rejection(std::string_view reason);
  void observe_latency(Nanos latency, bool delayed);
  // The request is a sample that stands for `times` of them.
  void observe_pool_latency(std::string_view pool, Nanos latency, std::uint32_t times);
  // `line` ends in a newline. It is dropped, and counted, if the writer is too far behind.
  void log(std::string_view line);

  // Calls `fill` with the slot for a new event, whose strings have memory from earlier ones.
  template <class Fill>
  void add_event(Fill fill) {
    const std::scoped_lock lock(mutex_);
    if (events_.size() < max_events) events_.emplace_back();
    fill(events_[event_count_++ % max_events]);
  }

  void add_block_event(const Address& address, Nanos left, WallTime now, std::string_view cause);

  void count_traffic(const TrafficTally::Keys& keys, const TrafficTally::Namer& name_for,
                     const TrafficCounts& counts, std::uint32_t times, Instant now);

  void add_to(Totals& totals);
  void add_to(Traffic& traffic, Instant now);
  // Only one reader may use this, as it takes the pools' latencies away.
  void add_to(Activity& activity);
  // Appends the events after `cursor` and advances it. Returns how many are no longer there.
  std::uint64_t read_events(std::uint64_t& cursor, std::vector<Event>& events);
  void take_log(std::string& lines);

 private:
  using Tally = std::unordered_map<std::uint64_t, std::pair<Totals::Series, std::uint64_t>>;

  static void bump(Tally& tally, const Rule* rule, const Route* route, std::string_view tier,
                   Outcome outcome);

  std::mutex mutex_;
  Totals totals_;
  Tally requests_;
  Tally trips_;
  TrafficTally traffic_;
  Activity::PoolLatencies pool_latencies_;
  std::vector<Event> events_;
  std::uint64_t event_count_ = 0;
  std::string log_;
};

}  // namespace edgelimit
