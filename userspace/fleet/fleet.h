#pragma once

#include <functional>
#include <future>
#include <memory>

#include "admission/fleet_access.h"
#include "config/config.h"
#include "limiter/account.h"
#include "limiter/ban_table.h"
#include "policy/adjustments.h"

namespace edgelimit {

struct FleetNode {
  std::string name;
  std::string policy_version;
  Nanos last_seen{};
};

struct FleetStatus {
  std::string problem;  // why it is degraded, or empty
  std::vector<FleetNode> nodes;
  std::uint64_t commands = 0;
  std::uint64_t admitted_alone = 0;  // requests admitted on this node's share
  bool is_full = false;  // lately, an anonymous source got no counter for fleet.max_keys
};

// What a counter in Redis holds.
struct CounterState {
  std::uint32_t used = 0;
  Nanos reset{};
};

// This node's membership of a fleet. Everything that talks to Redis runs on one thread, in `run`;
// the other members may be called from any.
class Fleet final : public FleetAccess {
 public:
  // The callbacks run on the fleet's thread, so they must not block.
  struct Callbacks {
    std::function<void(std::vector<FleetChange>)> on_changes;
    std::function<void(Source, Nanos)> on_block;  // earned on another node
    std::function<void()> on_new_epoch;           // post again every change that this node has had
  };

  // Throws if a file that the configuration names is unusable.
  Fleet(const Config::Fleet& config, std::string node_id, Limiter& limiter, Callbacks callbacks);
  ~Fleet();

  // Before `run`. While any rule bans, the table's records are posted, and `on_records` gets all
  // that are, on the fleet's thread.
  void share_bans(BanTable& table, std::function<void(std::vector<Ban>)> on_records);

  void run();
  // Hands back the leases and leaves the fleet, then makes `run` return.
  void stop();
  // A newer process is this node from now on. This one still counts in Redis, but no longer reads
  // the feed by itself, and does not leave the fleet when it stops.
  void hand_over();
  // For that newer process, before `run`. A reset that the older one has made is not made again.
  void take_over();

  void configure(const Config& config, const std::string& policy_version);
  // Offers the secret with which clients' values are hashed. If the fleet has another,
  // `on_change` gets that, on the fleet's thread.
  void share_secret(const Digest& own, std::function<void(const Digest&)> on_change);
  FleetStatus status();
  const std::string& node_name() const;

  std::unique_ptr<FleetReservation> make_reservation() override;
  void ask_for_allowances(std::shared_ptr<AllowanceQuery> query) override;
  void count_admitted_alone() override;
  void announce_block(Source source, Nanos duration) override;
  void announce_known(Source source) override;
  // The future says whether Redis took it.
  std::future<bool> announce_changes(std::vector<FleetChange> changes);
  // Forgets a source, principal or tenant in Redis and on every node.
  std::future<bool> forget(std::uint64_t owner);
  // Deletes from Redis the counters that earned these bans.
  std::future<bool> empty_counters(std::vector<Ban> bans);

  // Gives Redis tallies that it may have lost. `entries` is not empty, and the last call has ended.
  std::future<bool> resend_usage(std::vector<UsageEntry> entries);
  // As UsageRecords::read. `on_entry` runs on the fleet's thread.
  std::future<bool> read_usage(const std::string& period, std::function<void(UsageEntry)> on_entry);
  // Waits for either of those. Work that was dropped, or takes over ten minutes, has failed.
  static bool succeeds(std::future<bool>& result);
  // Nothing if Redis cannot be asked.
  std::future<std::optional<CounterState>> read_counter(const Rule& rule,
                                                        const NamedCounter& named);

  // What this process admitted under counters that are no accounts, and has not told Redis yet, as
  // text for another process to take over.
  std::string debts();
  void take_over_debts(std::string_view text);

 private:
  friend class RedisReservation;
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace edgelimit
