// The input is a list of bytes to overwrite in a sound table file or database.
#include <spdlog/spdlog.h>

#include "base/file.h"
#include "store/database.h"
#include "store/stored_accounts.h"
#include "store/stored_bans.h"
#include "store/stored_tables.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/rig.h"
#include "tests/unit/scratch_folder.h"

namespace edgelimit {
namespace {

constexpr std::uint64_t secret = 0x0123456789abcdef;
constexpr std::uint32_t clients = 16;
constexpr std::uint32_t limit = 4;
// Too much for a sliding window's cell, so that it takes a ring.
constexpr std::uint32_t ring_cost = 2000;

const el_geometry geometry = geometry_for(64, secret);

struct Stretch {
  std::size_t start;
  std::size_t size;
};

std::string damaged(std::string bytes, std::span<const Stretch> stretches, std::string_view edits) {
  while (!edits.empty()) {
    const Stretch& stretch = stretches[take_byte(edits) % stretches.size()];
    const std::size_t high = take_byte(edits);
    const std::size_t at = stretch.start + (high << 8 | take_byte(edits)) % stretch.size;
    bytes.at(at) = static_cast<char>(take_byte(edits));
  }
  return bytes;
}

void serve(const std::filesystem::path& path, const el_geometry& size, std::uint32_t tries) {
  StoredCounters stored(path, size, StoredCounters::Clock::monotonic, start);
  Rig rig;
  Limiter::Tables others = rig.limiter().tables();
  Limiter limiter(
      {others.sources, others.principals, stored.table(), others.quotas, others.in_progress},
      secret);
  for (const Kind kind : {Kind::fixed, Kind::sliding, Kind::leaky}) {
    for (std::uint32_t who = 0; who < clients; ++who) {
      const std::uint32_t cost = who % 2 == 0 ? 1 : ring_cost;
      const Rule rule = rule_of(kind, limit * cost, 10s);
      std::uint32_t admitted = 0;
      for (std::uint32_t i = 0; i < tries; ++i) {
        const Answer answer = decide(limiter, {demand_of(rule, cost)}, client(who), start);
        admitted += answer.admitted() ? 1 : 0;
        require(answer.wait <= 4 * max_window, "damage shuts nobody out for good");
      }
      require(admitted <= limit, "damage gives nobody more than the limit");
    }
  }
}

void fuzz_counters(const ScratchFolder& folder, std::string_view edits, bool resized) {
  static const std::string sound = [&] {
    serve(folder.path() / "sound", geometry, 1);
    return read_file(folder.path() / "sound");
  }();
  const std::size_t sets_at = sound.size() - CounterTable::total_bytes(geometry);
  const Stretch sets{sets_at, set_count(geometry) * sizeof(CounterTable::Set)};
  const Stretch rings{sets_at + CounterTable::fixed_bytes(geometry), clients * sizeof(Ring)};
  const std::string bytes = damaged(sound, std::array{Stretch{0, 128}, sets, sets, rings}, edits);
  const std::filesystem::path path = folder.write("table", bytes);
  try {
    serve(path, resized ? geometry_for(256, secret) : geometry, limit + 1);
  } catch (const Error&) {
    require(read_file(path) == bytes, "a refused file is left as it was");
  }
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
    require(
        !entry.path().filename().string().starts_with("table.damaged") || read_file(entry) == bytes,
        "a file is set aside as it was");
  }
}

void fuzz_database(const ScratchFolder& folder, std::string_view edits) {
  static const std::string sound = [&] {
    Database(folder.path() / "sound")
        .commit({.who = "ann", .action = "set", .edits = {{"a", {}, "1"}, {"b", "1", "2"}}});
    return read_file(folder.path() / "sound");
  }();
  const std::string bytes =
      damaged(sound, std::array{Stretch{0, 128}, Stretch{0, sound.size()}}, edits);
  const std::filesystem::path path = folder.write("state.db", bytes);
  try {
    Database database(path);
    database.read_state();
    database.history(10, 10, [](const Edit& edit) { return edit; });
    database.fleet_records();
  } catch (const Error& error) {
    require(std::string_view(error.what()).find("state.db") != std::string_view::npos,
            "an error names the file");
  }
  require(read_file(path) == bytes, "opening a damaged database never writes to it");
}

void ban_clients(const std::filesystem::path& path, const el_geometry& size) {
  Rule rule = rule_of(Kind::fixed, limit, 10s);
  rule.ban = {1min, 1h};
  StoredBans stored(path, size, start.wall, {}, [] {});
  BanTable& table = stored.table();
  for (std::uint32_t who = 0; who < clients; ++who) {
    const Address address = client(who).address;
    const Network network = Network::around(address, 32, 64);
    const bool has_room =
        table
            .impose({.subject = Ban::subject_of(network), .rule = rule.id, .network = network},
                    rule, start.wall)
            .has_value();
    std::vector<Ban> found;
    table.find_around(address, start.wall, found);
    require(!has_room || !found.empty(), "damage keeps nobody from being banned");
  }
  for (std::size_t shard = 0; shard < table.shard_count(); ++shard) {
    for (const Ban& ban : table.rows(shard, start.wall)) {
      require(ban.ends <= start.wall + Ban::clock_tolerance + longest_ban,
              "damage bans nobody for good");
      ban.name();
    }
  }
}

void fuzz_bans(const ScratchFolder& folder, std::string_view edits, bool resized) {
  static const std::string sound = [&] {
    ban_clients(folder.path() / "sound", geometry);
    return read_file(folder.path() / "sound");
  }();
  const std::size_t table_bytes = BanTable::bytes_for(geometry);
  const Stretch table{sound.size() - table_bytes, table_bytes};
  const std::string bytes = damaged(sound, std::array{Stretch{0, 128}, table, table, table}, edits);
  const std::filesystem::path path = folder.write("bans", bytes);
  try {
    ban_clients(path, resized ? geometry_for(256, secret) : geometry);
  } catch (const Error&) {
    require(read_file(path) == bytes, "a refused file is left as it was");
  }
}

// The accounts' own file lasts only for a boot. After each, they are made from this database.
void fuzz_usage(const ScratchFolder& folder, std::string_view edits) {
  static const std::string sound = [&] {
    {
      UsageDatabase database(folder.path() / "sound");
      std::vector<UsageEntry> entries;
      for (std::uint64_t who = 1; who <= clients; ++who) {
        entries.push_back({who,
                           AccountName{"monthly", std::string(8 * who, 'p')}.pack(),
                           {.id = who,
                            .version = 1,
                            .ends = (start.wall + 1h).time_since_epoch().count(),
                            .used = 1}});
      }
      database.write(entries, {1, start.wall});
      for (UsageEntry& entry : entries) {
        entry.tally.has_row = true;
        ++entry.tally.version;
      }
      database.write(entries, {1, start.wall});
      database.store_debts(1, "some");
    }
    return read_file(folder.path() / "sound");
  }();
  const std::string bytes =
      damaged(sound, std::array{Stretch{0, 128}, Stretch{0, sound.size()}}, edits);
  folder.write("usage.db", bytes);
  try {
    StoredAccounts accounts(folder.path(), secret, start.wall);
    accounts.table().visit_all(0, AccountTable::max_records, [&](Account& account) {
      AccountName::unpack(accounts.table().entry_of(account, account.tally()).name).key_text();
      account.tally().local_start();
    });
    accounts.database().debts();
  } catch (const Error& error) {
    require(std::string_view(error.what()).find("usage.db") != std::string_view::npos,
            "an error names the file");
    require(read_file(folder.path() / "usage.db") == bytes, "a refused database is left as it was");
  }
}

}  // namespace

void fuzz(std::string_view input) {
  spdlog::set_level(spdlog::level::off);
  const ScratchFolder folder;
  const unsigned choice = take_byte(input) % 7;
  if (choice == 0) {
    fuzz_database(folder, input);
  } else if (choice == 4) {
    fuzz_usage(folder, input);
  } else if (choice > 4) {
    fuzz_bans(folder, input, choice == 5);
  } else {
    fuzz_counters(folder, input, choice == 1);
  }
}

}  // namespace edgelimit
