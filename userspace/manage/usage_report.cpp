#include "manage/usage_report.h"

#include "base/error.h"
#include "config/values.h"

namespace edgelimit {
namespace {

// The tallies that a query wants. The same one may come from the table, the database and Redis.
class WantedTallies {
 public:
  WantedTallies(const UsageQuery& query, WallTime now)
      : period_(query.period), now_(now.time_since_epoch().count()) {
    name_.rule = query.rule;
    append_escaped(name_.principal, query.principal);
    append_escaped(name_.tenant, query.tenant);
  }

  void add(UsageEntry entry) {
    const Tally& tally = entry.tally;
    if (period_.empty() ? !tally.holds(now_) : !tally.local_start().starts_with(period_)) return;
    const AccountName name = AccountName::unpack(entry.name);
    const auto fits = [&](std::string AccountName::* field) {
      return (name_.*field).empty() || name_.*field == name.*field;
    };
    if (!fits(&AccountName::rule) || !fits(&AccountName::principal) || !fits(&AccountName::tenant))
      return;
    const std::scoped_lock lock(mutex_);
    if (entries_.size() == max_entries) {
      overflowed_ = true;
    } else {
      entries_.push_back(std::move(entry));
    }
  }

  // The newest version of each, with those of one account and period together.
  std::vector<UsageEntry> take() {
    const std::scoped_lock lock(mutex_);
    if (overflowed_)
      throw Error("that is too many records at once; name a rule, or a shorter period");
    std::ranges::sort(entries_, {}, [](const UsageEntry& each) {
      return std::tuple(each.key, each.tally.starts, each.tally.id, ~each.tally.version);
    });
    const auto id_of = [](const UsageEntry& each) { return std::pair(each.key, each.tally.id); };
    entries_.erase(std::ranges::unique(entries_, {}, id_of).begin(), entries_.end());
    return std::move(entries_);
  }

 private:
  static constexpr std::size_t max_entries = 1 << 23;

  std::string period_;
  Tick now_;
  AccountName name_;
  std::mutex mutex_;
  std::vector<UsageEntry> entries_;
  bool overflowed_ = false;
};

// The times between which a period of that name can end. Throws if it is no such name.
std::pair<WallTime, WallTime> ends_of_periods_named(const std::string& period) {
  constexpr std::string_view earliest = "0000-01-01T00:00:00Z";
  // A date beyond the clock's range is read as its very end, to which nothing can be added.
  constexpr WallTime latest_start = WallTime::max() - 500 * 24h;
  constexpr std::array<std::pair<std::size_t, int>, 4> days_by_length{
      {{4, 366}, {7, 31}, {10, 1}, {13, 1}}};
  try {
    for (const auto& [length, days] : days_by_length) {
      if (period.size() != length) continue;
      const WallTime start = std::clamp(parse_date(period + std::string(earliest.substr(length))),
                                        WallTime{}, latest_start);
      // A change of billing day can stretch a period to two months.
      return {start - 24h, start + (days + 64) * 24h};
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the message below says more
  }
  throw Error("{} is not a period; write it like 2026, 2026-12, 2026-12-31 or 2026-12-31T23",
              quote(period));
}

UsageLine line_of(std::span<const UsageEntry> entries) {
  constexpr std::array<std::size_t, 3> name_lengths{13, 10, 7};
  const Tally& first = entries.front().tally;
  UsageLine line{
      AccountName::unpack(entries.front().name),
      first.local_start().substr(0, name_lengths.at(static_cast<std::size_t>(first.period))),
      WallTime{Nanos{first.starts}},
      {}};
  std::int64_t inherited = 0;
  std::int64_t fleet_inherited = 0;
  for (const UsageEntry& entry : entries) {
    line.ends = std::max(line.ends, WallTime{Nanos{entry.tally.ends}});
    line.used += entry.tally.used;
    line.limit = std::max(line.limit, entry.tally.limit);
    line.fleet |= entry.fleet;
    inherited += entry.tally.inherited;
    fleet_inherited = std::max<std::int64_t>(fleet_inherited, entry.tally.fleet_inherited);
  }
  line.used += std::max<std::int64_t>(fleet_inherited - inherited, 0);
  return line;
}

}  // namespace

std::vector<UsageLine> report_usage(StoredAccounts& accounts, Fleet* fleet, const UsageQuery& query,
                                    WallTime now) {
  const auto wanted = std::make_shared<WantedTallies>(query, now);
  std::optional<std::pair<WallTime, WallTime>> ends;
  if (!query.period.empty()) ends = ends_of_periods_named(query.period);
  if (fleet != nullptr) {
    std::future<bool> done = fleet->read_usage(
        query.period, [wanted](UsageEntry entry) { wanted->add(std::move(entry)); });
    if (!Fleet::succeeds(done))
      throw Error("Redis cannot be read; try again, or add --local for this node's part alone");
  }
  AccountTable& table = accounts.table();
  table.visit_all(0, AccountTable::max_records, [&](Account& account) {
    // The database has the rest.
    for (const Tally& tally : account.tallies) {
      if (tally.id != 0 && (!ends || tally.unstored)) wanted->add(table.entry_of(account, tally));
    }
  });
  if (ends) {
    UsageDatabase::Reader reader(accounts.database(), ends->first, ends->second);
    for (std::vector<UsageEntry> page; !(page = reader.next_page()).empty();) {
      for (UsageEntry& entry : page) wanted->add(std::move(entry));
    }
  }

  const std::vector<UsageEntry> entries = wanted->take();
  std::vector<UsageLine> lines;
  for (auto first = entries.begin(); first != entries.end();) {
    // Nodes may differ on when a running period began, if its calendar has changed.
    const auto last = std::find_if(first, entries.end(), [&](const UsageEntry& each) {
      return each.key != first->key || (ends && each.tally.starts != first->tally.starts);
    });
    if (UsageLine line = line_of({first, last}); line.used != 0) lines.push_back(std::move(line));
    first = last;
  }
  std::ranges::sort(lines, {}, [](const UsageLine& line) {
    const AccountName& name = line.name;
    return std::tie(line.period, name.rule, name.tenant, name.principal, name.parts, line.starts);
  });
  return lines;
}

}  // namespace edgelimit
