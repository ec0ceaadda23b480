#pragma once

#include <future>

#include "identity/fetcher.h"
#include "manage/committer.h"
#include "manage/fleet_changes.h"
#include "manage/summary.h"
#include "net/loop.h"

namespace edgelimit {

// Takes requests for changes from other threads, and has the Committer make them one at a time on
// the thread of `loop`, the daemon's main thread. Waits for DNS and Redis, and the reading of a
// configuration, happen on other threads, so they hold up no `set` or `deny add`.
//
// The main thread keeps the daemon's privilege, and so do the threads that it starts: the writers
// of the quotas and of the access log, and those that last for one reload. Threads that serve
// clients and commands have none.
class Manager {
 public:
  // Runs on the manager's thread, so what it looks up stays true until its edits are made or, with
  // --fleet, posted. It may throw to refuse the change.
  using MakeEdits = std::function<std::vector<Edit>()>;

  // `config` is what `source` loads as. `reread` reads the file and the environment again.
  Manager(Loop& loop, Config config, ConfigSource source, std::function<ConfigSource()> reread);

  // For the manager's thread.

  // Throws if an interface of the configuration cannot be attached.
  void attach_at_start();
  // Once a second.
  void maintain();
  Problems& problems() { return problems_; }
  Committer& committer() { return *committer_; }
  Tables& tables() { return enforcement_->tables; }
  Database& database() { return state_.database(); }

  // For every thread but the manager's, which they wait for.

  template <class Work>
  auto call(Work work) {
    const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
    auto result = task->get_future();
    loop_.post([task] { (*task)(); });
    return result.get();
  }

  // With --fleet the change is posted to Redis before it is stored here. So one that fails after
  // its check may still reach every node, and this one then makes it as soon as it can.
  Receipt change(const Author& author, const MakeEdits& make_edits,
                 const std::shared_ptr<const LoadedConfig>& loaded = {});
  Receipt reload(const std::string& who);
  // To the policy as it was after that change; with none, to before the last change of policy.
  Receipt roll_back(Author author, std::optional<std::int64_t> id);
  // If the manager is busy for longer than `patience`, an earlier one.
  std::shared_ptr<const Summary> summary(Nanos patience);

  // For any thread.

  SharedState& shared() { return enforcement_->shared; }
  std::shared_ptr<const Policy> policy() const { return enforcement_->policy(); }
  const Registry& registry() const { return *state_.registry(); }
  AccessLog& access_log() { return enforcement_->access_log; }
  ShimSetups& shim_setups() { return enforcement_->shim_setups; }
  Fetcher& fetcher() { return fetcher_; }
  Fleet* fleet() { return enforcement_->fleet.get(); }
  // For a change with --fleet. Throws if there is none, or it is degraded.
  Fleet& healthy_fleet();

 private:
  // Gives the text to load, from the source of the running configuration.
  using ReadSource = std::function<ConfigSource(const ConfigSource& running)>;

  std::shared_ptr<const LoadedConfig> load_at_start(Config config, ConfigSource source);
  std::shared_ptr<const LoadedConfig> load(const ReadSource& read);
  void join_fleet(const Config::Fleet& config);
  Receipt change_here(const Author& author, std::vector<Edit> edits,
                      const std::shared_ptr<const LoadedConfig>& loaded);
  Receipt change_everywhere(const Author& author, const MakeEdits& make_edits,
                            const std::shared_ptr<const LoadedConfig>& loaded);
  void take_fleet_changes();
  void summarise();
  void log_certificates(WallTime now);

  Loop& loop_;
  std::function<ConfigSource()> reread_;
  Fd state_lock_;
  RunTimeState state_;
  Problems problems_;
  Fetcher fetcher_;
  FleetChanges fleet_changes_{state_.database()};
  // Both are made by the constructor, once the configuration has been loaded.
  std::optional<Enforcement> enforcement_;
  std::optional<Committer> committer_;
  Published<Summary> summaries_;
  Certificates::Findings logged_certificates_;

  // The manager's thread takes neither lock.
  std::mutex loading_mutex_;  // from reading a configuration until it is in force
  std::mutex posting_mutex_;  // so that this node makes its --fleet changes in Redis's order
  // Changes from the fleet wait meanwhile, or this node's own would be taken for another's.
  std::atomic<bool> posting_{false};
};

}  // namespace edgelimit
