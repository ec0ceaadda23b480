#pragma once

#include <future>

#include "admission/shared_state.h"
#include "certificates/certificates.h"
#include "config/load.h"
#include "fleet/fleet.h"
#include "identity/fetcher.h"
#include "identity/identifier.h"
#include "manage/fleet_changes.h"
#include "manage/subjects.h"
#include "manage/tables.h"
#include "net/loop.h"
#include "shim/setup.h"
#include "telemetry/access_log.h"

namespace edgelimit {

struct Author {
  std::string who;
  std::string action;
  bool fleet = false;  // make the change on every node
};

struct Receipt {
  std::int64_t revision = 0;
  std::size_t edits = 0;
  std::vector<std::string> notes{};
};

// What only the manager's thread can know of the daemon's health.
struct Summary {
  std::shared_ptr<const Policy> policy;
  std::string policy_version;
  std::int64_t revision = 0;
  std::vector<std::string> problems;
  std::vector<InterfaceStatus> interfaces{};
  PacketTotals packets{};
  std::vector<std::string> warnings{};  // of what will become a problem
};

// The policy's life cycle. Every change is checked, then stored, then put in force, in that order,
// so one that fails changes nothing and one that is confirmed is never lost.
//
// It belongs to the daemon's main thread, which is the only one with privilege. Other threads may
// use `core`, and reach the rest through `call`.
class Manager {
 public:
  static constexpr std::size_t max_listed = 500'000;
  static constexpr std::size_t max_added_keys = 1'000'000;

  // `config` is what `source` loads as. `reread` reads the file and the environment again.
  Manager(Loop& loop, Config config, ConfigSource source, std::function<ConfigSource()> reread);

  template <class Work>
  auto call(Work work) {
    const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
    auto result = task->get_future();
    loop_.post([task] { (*task)(); });
    return result.get();
  }

  // Throws if an interface of the configuration cannot be attached.
  void attach_at_start();
  // Once a second.
  void maintain();
  // Shown among the problems until it is set to nothing.
  void set_trouble(const std::string& what, std::string text) { troubles_[what] = std::move(text); }
  // Blocks on DNS. For any thread.
  void resolve_upstreams();

  Receipt change(const Author& author, std::vector<Edit> edits);
  // Records in the history something that changed no policy.
  Receipt note(const std::string& who, const std::string& action);
  Receipt reload(const std::string& who);
  // To the policy as it was after that change; with none, to before the last change of policy.
  Receipt roll_back(Author author, std::optional<std::int64_t> id);
  Receipt set_attached(const std::string& who, const std::string& interface, bool attached);

  SharedState& shared() { return shared_; }
  Tables& tables() { return tables_; }
  Database& database() { return database_; }
  Fetcher& fetcher() { return fetcher_; }
  Fleet* fleet() { return fleet_.get(); }
  // For a change with --fleet. Throws if there is none, or it is degraded.
  Fleet& healthy_fleet();
  AccessLog& access_log() { return access_log_; }
  const Published<ShimSetup>& shim_setups() const { return shim_setups_; }
  const Adjustments& adjustments() const { return adjustments_; }
  std::shared_ptr<const Policy> policy() const { return shared_.snapshots.get()->policy; }
  // For other threads. If the manager is busy for longer than `patience`, an earlier one.
  std::shared_ptr<const Summary> summary(Nanos patience);

 private:
  // A configuration with everything that it names loaded, ready to be put in force.
  struct Loaded {
    ConfigSource source;
    Config config;
    std::shared_ptr<const Identifier> identifier;
    std::shared_ptr<const ShimSetup> shim;  // until it is published
    Certificates certificates{};
  };

  // Returns the interfaces to guard.
  std::vector<std::string> load_at_start();
  void join_fleet();
  Loaded prepare(ConfigSource source, Config config, std::vector<std::string>& notes);
  Receipt commit(const Author& author, std::vector<Edit> edits, std::optional<Loaded> loaded = {},
                 std::span<const FleetChange> from_fleet = {});
  // Guards `wanted` and then calls `store`. If either fails, the interfaces are put back.
  void with_interfaces(const std::set<std::string>& wanted, const std::set<std::string>& required,
                       const Policy& next, const std::function<void()>& store);
  void put_in_force(std::shared_ptr<const Policy> policy);
  void take_fleet_changes();
  void summarise();
  void log_certificates(WallTime now);
  void drop_expired_listings(WallTime now);
  // For work that nobody is waiting on: a failure shows in `problems` until it next succeeds.
  void attempt(const std::string& what, const std::function<void()>& work);
  std::set<std::string> interfaces_for(const Config& config) const;

  Loop& loop_;
  std::function<ConfigSource()> reread_;
  Fd state_lock_;
  Database database_;
  subjects::State state_;
  Adjustments adjustments_;
  std::set<std::string> detached_;  // named in the file, but detached until the next start
  std::map<std::string, std::string> troubles_;
  std::vector<std::string> config_problems_;
  Certificates::Findings logged_certificates_;
  std::mutex shim_mutex_;  // keeps a DNS refresh from undoing a reload
  Published<ShimSetup> shim_setups_;
  Fetcher fetcher_;
  Loaded loaded_;
  Tables tables_;
  SharedState shared_;
  AccessLog access_log_;
  std::unique_ptr<Fleet> fleet_;
  FleetChanges fleet_changes_{database_};
  Published<Summary> summaries_;
  std::string policy_version_;
  std::int64_t revision_ = 0;
};

}  // namespace edgelimit
