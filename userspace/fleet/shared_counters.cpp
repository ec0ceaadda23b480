#include "fleet/shared_counters.h"

#include <fmt/format.h>

#include "fleet/key_search.h"
#include "limiter/calendar.h"

namespace edgelimit {
namespace {

// A rule's counters of values are spread over this many hash slots, each with a list of its own.
constexpr std::size_t value_groups = 64;
// Values spread unevenly, so smaller groups would overflow long before the rule is at its bound.
constexpr std::size_t least_in_group = 64;

const Script& counter_script() {
  static const Script script(
#include "counter.lua.inc"
  );
  return script;
}

Nanos window_of(const Limit& limit) {
  constexpr std::array<Nanos, 3> periods{1h, 24h, 31 * 24h};
  return limit.kind == Kind::quota ? periods.at(static_cast<std::size_t>(limit.period))
                                   : limit.window;
}

Nanos rest_of_period(const Limit& limit) {
  if (limit.kind != Kind::quota) return {};
  const WallTime now = Now::read().wall;
  return period_around(limit, now).ends - now;
}

}  // namespace

// The owner and each value stand between colons, which is how `forget` finds them.
std::string SharedCounters::key_of(const SharedCounter& counter) const {
  if (!counter.has_values())
    return fmt::format("{}:c1:{:x}:{:x}", name_, counter.owner, counter.key);
  std::string key = fmt::format("{}:c1{{{}}}:{:x}:{:x}", name_, part_for(counter.key, value_groups),
                                counter.owner, counter.key);
  for (const std::uint64_t value : counter.values) {
    if (value != 0) fmt::format_to(std::back_inserter(key), ":{:x}:", value);
  }
  return key;
}

std::vector<std::string> SharedCounters::script_keys_of(const SharedCounter& counter) const {
  std::vector<std::string> keys{key_of(counter)};
  if (counter.has_values())
    keys.push_back(
        fmt::format("{}:v1{{{}}}:{:x}", name_, part_for(counter.key, value_groups), counter.rule));
  return keys;
}

void SharedCounters::call(std::string_view action, const SharedCounter& counter,
                          const PermitRequest& wanted, std::int64_t mark, OnReply on_reply) {
  const Limit& limit = counter.limit;
  redis_.run(
      counter_script(), script_keys_of(counter),
      {std::string(action), std::string(name_of(limit.kind, kind_names)),
       fmt::to_string(limit.permits),
       fmt::to_string(static_cast<double>(window_of(limit).count()) / 1000),
       fmt::to_string(wanted.cost), fmt::to_string(limit.delay), fmt::to_string(wanted.extra),
       fmt::to_string(wanted.lease / 1us), fmt::to_string(wanted.sharers), fmt::to_string(mark),
       fmt::to_string(rest_of_period(limit) / 1us + 1),
       fmt::to_string(std::max(max_values_ / value_groups, least_in_group)),
       fmt::to_string(counter.is_of_anonymous_source ? max_keys_ : 0)},
      std::move(on_reply));
}

void SharedCounters::take(const SharedCounter& counter, const PermitRequest& wanted,
                          std::function<void(std::optional<Grant>)> done) {
  call(wanted.peek ? "peek" : "take", counter, wanted, 0,
       [this, done = std::move(done)](const redisReply* reply) {
         const auto items = items_of(reply);
         lacked_room_ |= items.size() == 1;
         if (items.size() != 7) {
           done(std::nullopt);
           return;
         }
         const auto count = [&](std::size_t at) {
           return static_cast<std::uint32_t>(items[at]->integer);
         };
         const auto time = [&](std::size_t at) {
           return std::chrono::microseconds{items[at]->integer};
         };
         done(Grant{{count(0) != 0, count(1), time(2), time(3), time(4)},
                    count(0),
                    items[5]->integer,
                    time(6)});
       });
}

void SharedCounters::add(const SharedCounter& counter, std::uint32_t permits,
                         std::function<void()> failed) {
  call("add", counter, {permits}, 0, [failed = std::move(failed)](const redisReply* reply) {
    if (reply == nullptr) failed();
  });
}

void SharedCounters::refund(const SharedCounter& counter, std::uint32_t permits, std::int64_t mark,
                            std::function<void()> freed) {
  call("refund", counter, {permits}, mark, [freed = std::move(freed)](const redisReply* reply) {
    if (!items_of(reply).empty() && items_of(reply)[0]->integer != 0) freed();
  });
}

void SharedCounters::erase(const SharedCounter& counter, std::function<void(bool)> done) {
  static const Script script("return redis.call('DEL', KEYS[1])");
  redis_.run(script, {key_of(counter)}, {},
             [done = std::move(done)](const redisReply* reply) { done(reply != nullptr); });
}

void SharedCounters::forget(std::uint64_t owner, std::function<void(bool)> done) {
  run_search(redis_, {.pattern = fmt::format("{}:c1*:{:x}:*", name_, owner),
                      .command = "DEL",
                      .page_size = 1000,
                      .on_reply = nullptr,
                      .done = std::move(done)});
}

}  // namespace edgelimit
