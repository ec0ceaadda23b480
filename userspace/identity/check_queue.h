#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>

#include "identity/recent_counts.h"

namespace edgelimit {

// Decides which credential checks run, which wait, and which are dropped. It does no I/O and is
// not thread-safe. Only `add` allocates, so a check can always be ended.
//
// A source's weight is the checks that it has running or queued, plus those that failed lately.
// The lightest source's check runs next, and the heaviest source's is dropped first.
class CheckQueue {
 public:
  // A check counts once for each started `unit_bytes` of its credential.
  static constexpr std::size_t unit_bytes = 4096;
  static constexpr std::size_t max_queued = 4096;
  static constexpr std::size_t max_per_source = 1024;
  // Half of the slots are kept for sources that weigh no more than this.
  static constexpr std::size_t light_weight = 2;

  struct Check {
    Digest digest{};
    std::string credential{};
    Source source{};
    std::optional<Address> address{};
    // The credential has been good. Such checks are weighed apart from their source's others, so
    // that a neighbour's guesses do not hold them up.
    bool renewal = false;
    Instant queued_at{};
  };
  using Checks = std::list<Check>;

  explicit CheckQueue(std::size_t slots) : slots_(slots) {}

  bool contains(const Digest& digest) const { return index_.contains(digest); }
  // The source's newest check that is no renewal, or null.
  const Check* latest_of(Source source) const;
  bool has_failed_lately(Source source, Instant now) { return failures_.of(source, now) != 0; }

  // Returns the checks that are dropped to stay within the bounds, perhaps this one.
  Checks add(Check check);
  // A check that may run now, or null. It stays valid until it is passed to `finish`.
  const Check* start_next(Instant now) noexcept;
  void finish(const Check& check, bool failed, Instant now) noexcept;
  // Drops and returns the checks that have been queued for longer than their source may wait.
  Checks drop_overdue(Instant now, Nanos patience, Nanos patience_if_light) noexcept;

 private:
  using AccountId = std::pair<std::uint64_t, bool>;  // the source, and whether for renewals

  struct Rank {
    bool has_queue = false;
    std::size_t weight = 0;
    Instant oldest_queued{};
    AccountId account{};

    auto operator<=>(const Rank&) const = default;
  };

  struct Account {
    Checks running;
    Checks queued;
    std::size_t units = 0;  // of both lists
    Rank rank;
  };

  Account& account_of(const AccountId& id) { return accounts_.find(id)->second; }
  void drop(Account& account, Checks::iterator check, Checks& dropped) noexcept;
  // Brings the account's rank up to date, and erases the account if it has no checks.
  void rerank(Account& account, Instant now) noexcept;

  std::size_t slots_;
  std::size_t running_ = 0;
  std::size_t queued_units_ = 0;
  std::map<AccountId, Account> accounts_;
  std::set<Rank> ranks_;  // one for each account
  std::map<Digest, Checks::iterator> index_;
  RecentCounts failures_;
  Instant next_overdue_search_;
};

}  // namespace edgelimit
