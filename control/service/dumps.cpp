#include "base/error.h"
#include "control/service/operations.h"

namespace edgelimit::operations {
namespace {

enum class Order : std::uint8_t { requests, strikes, left, name };
constexpr std::array<std::string_view, 4> order_names{"requests", "strikes", "left", "name"};
constexpr std::array<std::string_view, 5> state_names{"counting", "exhausted", "slowed", "blocked",
                                                      "known"};

// A table is read a shard at a time, so traffic never waits for more than one shard's copy. Rows
// go out as they are read; sorting keeps only as many as are asked for.
template <class Table>
void send(Table table, const api::DumpRequest& request, RowSink& sink) {
  using Row = Table::Row;
  const bool sorted = !request.sort().empty();
  const auto order = static_cast<Order>(sorted ? parse_choice(request.sort(), order_names) : 0);
  const std::string_view state =
      request.state().empty() ? "" : state_names.at(parse_choice(request.state(), state_names));
  const std::uint64_t limit =
      request.limit() != 0 ? request.limit() : std::numeric_limits<std::uint64_t>::max();
  const auto comes_first = [&](const Row& a, const Row& b) {
    return table.comes_first(a, b, order);
  };

  std::vector<Row> best;  // a heap with the row that comes last on top
  std::uint64_t sent = 0;
  for (std::size_t shard = 0; shard < table.shard_count() && sent < limit && sink.is_open();
       ++shard) {
    for (const Row& row : table.rows(shard)) {
      if (!table.is_wanted(row) || (!state.empty() && table.state(row) != state)) continue;
      if (!sorted) {
        if (sent++ < limit) table.add(row, sink);
        continue;
      }
      best.push_back(row);
      std::ranges::push_heap(best, comes_first);
      if (best.size() <= limit) continue;
      std::ranges::pop_heap(best, comes_first);
      best.pop_back();
    }
  }
  std::ranges::sort_heap(best, comes_first);
  for (const Row& row : best) table.add(row, sink);
}

class Sources {
 public:
  using Row = SourceRow;

  Sources(SourceTable& table, const Policy& policy, const std::string& filter)
      : table_(table), prefixes_(policy.prefixes()), thresholds_(thresholds_of(policy, table)) {
    if (!filter.empty()) filter_ = Network::parse(filter);
  }

  std::size_t shard_count() const { return table_.shard_count(); }

  std::vector<Row> rows(std::size_t shard) {
    const Instant now = Now::read().steady;
    now_ = now.time_since_epoch().count();
    std::vector<Row> rows = table_.rows(shard, now);
    for (Row& row : rows) row.record = as_of(row.record, now_);
    return rows;
  }

  bool is_wanted(const Row& row) const {
    return !filter_ || filter_->overlaps(row.source.network(prefixes_));
  }
  std::string_view state(const Row& row) const { return state_of(row.record, thresholds_, now_); }

  static bool comes_first(const Row& a, const Row& b, Order order) {
    const auto rank = [order](const el_source& record) -> std::pair<Tick, Tick> {
      if (order == Order::left) return {std::max(record.window_ends_ns, record.minute_ends_ns), 0};
      return order == Order::strikes ? std::pair(record.strikes, record.requests)
                                     : std::pair(record.requests, record.strikes);
    };
    return order == Order::name ? be64toh(a.source.key) < be64toh(b.source.key)
                                : rank(a.record) > rank(b.record);
  }

  void add(const Row& from, RowSink& sink) const {
    api::SourceRow& row = *sink.next().add_sources();
    row.set_source(from.source.network(prefixes_).text());
    row.set_state(std::string(state(from)));
    row.set_requests(from.record.requests);
    row.set_limit(thresholds_.limit);
    row.set_seconds_left(seconds_left(from.record, thresholds_, now_));
    row.set_strikes(from.record.strikes);
    row.set_known_seconds(
        static_cast<std::uint32_t>(seconds_up(from.record.known_until_s * 1s - Nanos{now_})));
  }

 private:
  SourceTable& table_;
  Prefixes prefixes_;
  Thresholds thresholds_;
  std::optional<Network> filter_;
  Tick now_ = 0;
};

class Counters {
 public:
  using Row = CounterRow;

  Counters(Limiter& limiter, std::vector<CounterTable*> tables, const Policy& policy,
           std::string filter)
      : limiter_(limiter), tables_(std::move(tables)), policy_(policy), filter_(std::move(filter)) {
    for (const Override& each : policy.config().overrides) {
      (each.tier.empty() ? by_principal_[fingerprint(each.principal)]
                         : by_tier_[tier_tag(each.tier)]) = each.per_minute;
    }
  }

  // Tables that are dumped together have the same size.
  std::size_t shard_count() const { return tables_.size() * tables_[0]->shard_count(); }

  std::vector<Row> rows(std::size_t shard) const {
    return limiter_.rows(*tables_[shard % tables_.size()], shard / tables_.size(), policy_.rules(),
                         Now::read());
  }

  bool is_wanted(const Row& row) const {
    return row.label.view().find(filter_) != std::string_view::npos ||
           (row.rule->home == Home::rules && row.rule->name == filter_);
  }

  std::string_view state(const Row& row) const {
    return row.used >= limit_of(row) ? "exhausted" : "counting";
  }

  static bool comes_first(const Row& a, const Row& b, Order order) {
    if (order == Order::name)
      return std::pair(a.label.view(), a.rule) < std::pair(b.label.view(), b.rule);
    return order == Order::left ? a.reset > b.reset : a.used > b.used;
  }

  void add(const Row& from, RowSink& sink) const {
    const auto fill = [&](auto& row) {
      row.set_state(std::string(state(from)));
      row.set_limit(limit_of(from));
      row.set_seconds_left(static_cast<std::uint32_t>(seconds_up(from.reset)));
    };
    if (from.rule->home == Home::principals) {
      api::PrincipalRow& row = *sink.next().add_principals();
      row.set_principal(printable(from.label.view()));
      row.set_requests(from.used);
      fill(row);
    } else {
      api::RuleRow& row = *sink.next().add_rules();
      row.set_rule(from.rule->name);
      row.set_key(printable(from.label.view()));
      row.set_used(from.used);
      fill(row);
    }
  }

 private:
  std::uint32_t limit_of(const Row& row) const {
    if (row.rule->home != Home::principals) return row.rule->limit.permits;
    if (const auto found = by_principal_.find(row.label.owner); found != by_principal_.end())
      return found->second;
    const auto found = by_tier_.find(row.label.tier);
    return found != by_tier_.end() ? found->second : row.rule->limit.permits;
  }

  Limiter& limiter_;
  std::vector<CounterTable*> tables_;
  const Policy& policy_;
  std::string filter_;
  std::unordered_map<std::uint64_t, std::uint32_t> by_principal_;
  std::unordered_map<std::uint32_t, std::uint32_t> by_tier_;
};

}  // namespace

Thresholds thresholds_of(const Policy& policy, const SourceTable& sources) {
  const Config::Limits& limits = policy.config().limits;
  return {limits.unauthenticated_per_minute, limits.slow_after, sources.block_after()};
}

void dump(Manager& manager, const api::DumpRequest& request, RowSink& sink) {
  const std::shared_ptr<const Policy> policy = manager.policy();
  Limiter& limiter = manager.shared().limiter;
  const Limiter::Tables& tables = limiter.tables();
  if (request.table() == "sources") {
    send(Sources(tables.sources, *policy, request.filter()), request, sink);
  } else if (request.table() == "principals") {
    send(Counters(limiter, {&tables.principals}, *policy, request.filter()), request, sink);
  } else if (request.table() == "rules") {
    send(Counters(limiter, {&tables.rules, &tables.quotas, &tables.in_progress}, *policy,
                  request.filter()),
         request, sink);
  } else if (request.table() == "kernel") {
    dump_kernel(manager.call([&] {
      if (manager.tables().guard() == nullptr)
        throw Error(R"(no interface is guarded; see "dump sources", or "attach" one)");
      return manager.tables().guard()->maps().clone();
    }),
                request, sink);
  } else {
    throw Error("there is no table {}", quote(request.table()));
  }
}

}  // namespace edgelimit::operations
