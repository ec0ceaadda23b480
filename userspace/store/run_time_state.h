#pragma once

#include "registry/registry.h"
#include "store/subjects.h"

namespace edgelimit {

// What operators have changed at run time: in the database, and in memory as settings and a
// registry. A change goes through `check`, `store` and `apply`, in that order, with no other change
// in between. For one thread, but any may read the registry.
class RunTimeState {
 public:
  static constexpr std::size_t max_listed = 500'000;
  static constexpr std::size_t max_added_keys = 1'000'000;

  struct CheckedChange {
    std::vector<Edit> edits;  // only those that change something, with their `before`
    Adjustments adjustments;  // all the settings as they will be, and the registry's changes
  };

  struct Rollback {
    std::int64_t id;          // the change to go back to
    std::vector<Edit> edits;  // with the present values as `before`
  };

  // Throws if the database is damaged, or holds an entry that makes no sense.
  RunTimeState(const FilePath& file, WallTime now);

  // Changes nothing. Throws if an edit makes no sense, or a limit would be passed.
  CheckedChange check(std::vector<Edit> edits) const;
  // All or nothing. With no action in `change`, only the fleet's `records` are stored.
  void store(const Change& change, std::span<const FleetChange> records = {});
  // If memory runs out it throws, and must be called again.
  void apply(const CheckedChange& change, WallTime now,
             const std::function<void()>& when_visible = do_nothing);

  // To the policy as it was after change `id`; with none, to before the last change of policy.
  // Throws if the history does not reach that far.
  Rollback plan_rollback(std::optional<std::int64_t> id);
  // The removal of the list entries that have expired. It is for `apply` and `Database::discard`,
  // since it is no change that anyone made.
  CheckedChange expiries(WallTime now) const;

  std::optional<std::string> value_of(std::string_view subject) const;
  const RunTimeSettings& settings() const { return settings_; }
  // Those that `attach` has added to the configuration's.
  std::set<std::string> attached_interfaces() const;
  std::int64_t revision() const { return revision_; }
  const std::shared_ptr<Registry>& registry() const { return registry_; }
  Database& database() { return database_; }

 private:
  Database database_;
  subjects::State values_;
  RunTimeSettings settings_;
  std::shared_ptr<Registry> registry_ = std::make_shared<Registry>();
  std::int64_t revision_;
};

}  // namespace edgelimit
