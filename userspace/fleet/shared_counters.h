#pragma once

#include "fleet/redis_client.h"
#include "limiter/cell.h"
#include "limiter/key_part.h"

namespace edgelimit {

// A counter that every node knows by the same key.
struct SharedCounter {
  std::uint64_t key = 0;
  std::uint64_t owner = 0;
  Limit limit;
  ChosenValues values{};   // in its key, so that a reset of any of them finds it
  std::uint64_t rule = 0;  // its id, under which Redis lists the counters that have values
  bool is_of_anonymous_source = false;

  bool has_values() const { return values != ChosenValues{}; }
};

// One of `parts`, evenly. A key's own low bits can be the same for all of a rule's counters.
inline std::size_t part_for(std::uint64_t key, std::size_t parts) {
  return el_hash(key, 0) % parts;
}

struct Grant {
  Reading reading;
  std::uint32_t permits = 0;  // the cost and any lease; 0 if refused
  std::int64_t mark = 0;      // which grant a refund undoes
  Nanos lease{};
};

// The operations of counter.lua. It belongs to the fleet's thread.
class SharedCounters {
 public:
  // What to ask of a counter: `cost` permits, and up to `extra` more as a lease that lasts `lease`.
  // `sharers` is the number of nodes, and `peek` only reads.
  struct PermitRequest {
    std::uint32_t cost = 1;
    std::uint32_t extra = 0;
    Nanos lease{};
    std::uint32_t sharers = 1;
    bool peek = false;
  };

  SharedCounters(RedisClient& redis, std::string fleet_name)
      : redis_(redis), name_(std::move(fleet_name)) {}

  // About how many counters of values Redis may keep for each rule.
  void set_max_values(std::size_t count) { max_values_ = count; }
  void set_max_keys(std::size_t count) { max_keys_ = count; }
  // Since the last call: whether a source got no counter because a server has that many keys.
  bool take_lack_of_room() { return std::exchange(lacked_room_, false); }

  bool is_reachable(const SharedCounter& counter) { return redis_.is_responsive(key_of(counter)); }

  void take(const SharedCounter& counter, const PermitRequest& wanted,
            std::function<void(std::optional<Grant>)> done);
  void add(const SharedCounter& counter, std::uint32_t permits, std::function<void()> failed);
  // Calls `freed` if a request had been refused for want of these permits.
  void refund(const SharedCounter& counter, std::uint32_t permits, std::int64_t mark,
              std::function<void()> freed);
  void erase(const SharedCounter& counter, std::function<void(bool)> done);
  // Deletes every counter of one client or value. `done` learns whether every server could be
  // searched.
  void forget(std::uint64_t owner, std::function<void(bool)> done);

 private:
  std::string key_of(const SharedCounter& counter) const;
  std::vector<std::string> script_keys_of(const SharedCounter& counter) const;
  void call(std::string_view action, const SharedCounter& counter, const PermitRequest& wanted,
            std::int64_t mark, OnReply on_reply);

  RedisClient& redis_;
  std::string name_;
  std::size_t max_values_ = 0;
  std::size_t max_keys_ = 0;
  bool lacked_room_ = false;
};

}  // namespace edgelimit
