// The table of bans: lengths, forgiveness, crowds, and records from elsewhere.
#include <gtest/gtest.h>

#include <random>

#include "admission/bans.h"
#include "base/file.h"
#include "fleet/ban_record.h"
#include "store/stored_bans.h"
#include "tests/unit/rig.h"
#include "tests/unit/scratch_folder.h"

namespace edgelimit::ban_table_test {
namespace {

Rule banning(std::string name, std::vector<Nanos> lengths) {
  Rule rule = rule_of(Kind::fixed, 1, 1min, std::move(name));
  rule.ban = std::move(lengths);
  return rule;
}

Ban on_network(const Rule& rule, const Network& network) {
  return {.subject = Ban::subject_of(network),
          .rule = rule.id,
          .network = network,
          .origin = Ban::origin_of(network.address)};
}

Ban on_value(const Rule& rule, std::uint64_t number) {
  return {.subject = el_hash(number, 7) | 1, .rule = rule.id, .kind = Ban::Kind::key};
}

class BanTables : public testing::Test {
 protected:
  // The length of the new ban, or 0.
  Nanos offend(const Ban& client, const Rule& rule) {
    now_ += 1ms;
    const auto imposed = table_.impose(client, rule, now_);
    return imposed && imposed->is_new ? imposed->ban.ends - now_ : 0ns;
  }
  bool is_banned(const Ban& client) {
    const std::optional<Ban> record = table_.record_of(client, now_);
    return record && record->is_in_force(now_);
  }
  std::size_t bans_around(std::string_view address) {
    std::vector<Ban> found;
    table_.find_around(Address::parse(address).value(), now_, found);
    return found.size();
  }

  const Rule rule_ = banning("rule", {15min, 1h, 24h});
  const Ban client_ = on_network(rule_, Network::parse("198.51.100.7"));
  WallTime now_ = start.wall;
  MemoryBans memory_{geometry_for(1024, 99)};
  BanTable& table_ = memory_.bans().table;
};

TEST_F(BanTables, EachRepeatIsLongerAndNothingDuringABanIsARepeat) {
  for (const Nanos length : {Nanos{15min}, Nanos{1h}, Nanos{24h}, Nanos{24h}}) {
    EXPECT_EQ(offend(client_, rule_), length);
    now_ += length - 2ms;
    EXPECT_EQ(offend(client_, rule_), 0ns);
    EXPECT_TRUE(is_banned(client_));
    now_ += 1ms;
    EXPECT_FALSE(is_banned(client_));
  }
}

TEST_F(BanTables, AQuietTimeAsLongAsTheLongestBanForgivesAll) {
  offend(client_, rule_);
  now_ += 15min + 24h - 1s;
  EXPECT_EQ(offend(client_, rule_), 1h);
  now_ += 1h + 24h;
  EXPECT_EQ(offend(client_, rule_), 15min);
}

TEST_F(BanTables, AnAddressIsFoundUnderNetworksOfEveryLength) {
  for (const char* network : {"198.51.100.7", "198.51.100.0/28", "128.0.0.0/1", "2001:db8::1",
                              "2001:db8::/56", "2002:c633:6407::/48", "2001:db9::/64"})
    offend(on_network(rule_, Network::parse(network)), rule_);
  EXPECT_EQ(bans_around("198.51.100.7"), 3U);
  EXPECT_EQ(bans_around("198.51.100.16"), 1U);
  EXPECT_EQ(bans_around("10.0.0.1"), 0U);
  EXPECT_EQ(bans_around("2001:db8::1"), 2U);
  EXPECT_EQ(bans_around("2001:db8:0:ff::1"), 1U);
  EXPECT_EQ(bans_around("2001:db8:0:100::1"), 0U);
  EXPECT_EQ(bans_around("2002:c633:6407:9::1"), 1U);
}

TEST_F(BanTables, AClockThatIsWrongForAMomentNeitherEndsABanNorMakesOneEndless) {
  const Ban other = on_value(rule_, 1);
  offend(client_, rule_);
  now_ += 365 * 24h;
  offend(other, rule_);
  now_ -= 365 * 24h;
  EXPECT_TRUE(is_banned(client_));
  EXPECT_FALSE(is_banned(other));
  EXPECT_EQ(offend(other, rule_), 15min);
}

TEST_F(BanTables, ACrowdFreesNoEarlierBanAndLeavesOtherRulesRoom) {
  const Rule second = banning("second", {1h});
  const Rule third = banning("third", {1h});
  for (std::uint64_t number = 0; number < 20; ++number) offend(on_value(rule_, number), rule_);
  for (const Rule* crowded : {&rule_, &second}) {
    for (std::uint64_t number = 100; number < 20'000; ++number)
      offend(on_value(*crowded, number), *crowded);
  }
  EXPECT_TRUE(table_.usage(now_).full);
  for (std::uint64_t number = 0; number < 20; ++number) {
    EXPECT_TRUE(is_banned(on_value(rule_, number))) << number;
    EXPECT_EQ(offend(on_value(third, 50'000 + number), third), 1h) << number;
  }
}

TEST_F(BanTables, ANetworkThatFillsARuleGivesWayToOtherNetworks) {
  Network network = Network::parse("2001:db8::/64");
  const Ban first = on_network(rule_, network);
  for (unsigned number = 0; number < 4096; ++number) {
    network.address.octets[6] = static_cast<std::uint8_t>(number >> 8);
    network.address.octets[7] = static_cast<std::uint8_t>(number);
    offend(on_network(rule_, network), rule_);
  }
  EXPECT_EQ(table_.usage(now_).used, 1024U);
  EXPECT_EQ(offend(client_, rule_), 15min);
  EXPECT_TRUE(is_banned(first));
}

TEST_F(BanTables, DryRunsAndBansThatHaveEndedGiveWayToRealOnes) {
  for (std::uint64_t number = 0; number < 5000; ++number) {
    Ban dry = on_value(rule_, number);
    dry.dry_run = 1;
    offend(dry, rule_);
  }
  EXPECT_EQ(offend(client_, rule_), 15min);
  EXPECT_FALSE(table_.usage(now_).full);
  for (std::uint64_t number = 0; number < 5000; ++number) offend(on_value(rule_, number), rule_);
  now_ += 15min;
  EXPECT_EQ(offend(on_value(rule_, 9999), rule_), 15min);
}

TEST_F(BanTables, NodesAgreeInWhateverOrderRecordsArrive) {
  offend(client_, rule_);
  std::vector<Ban> records{table_.record_of(client_, now_).value()};
  records.push_back(records[0].lifted(now_));
  for (const bool offends_again : {false, true}) {
    if (offends_again) {
      records.push_back(client_);
      records[2].set_term(rule_, &records[1], now_);
      EXPECT_EQ(records[2].offences, 1U);
    }
    std::vector<Ban> arriving = records;
    do {
      MemoryBans node(geometry_for(64, 5));
      for (const Ban& ban : arriving)
        node.bans().table.merge(decode_ban(encode_ban(ban)).value(), now_);
      EXPECT_EQ(node.bans().table.record_of(client_, now_).value().is_in_force(now_),
                offends_again);
    } while (std::ranges::next_permutation(arriving, {}, &Ban::since).found);
  }
}

TEST_F(BanTables, WhatNoNodeWroteIsNotTakenFromRedis) {
  offend(client_, rule_);
  const std::string good = encode_ban(table_.record_of(client_, now_).value());
  EXPECT_EQ(encode_ban(decode_ban(good).value()), good);
  const std::string head = good.substr(0, good.rfind(' ') + 1);
  for (const std::string& text :
       {std::string(), head, head + "0.0.0.0/0", head + "junk", "-" + good, "99999" + good})
    EXPECT_FALSE(decode_ban(text)) << text;
}

TEST_F(BanTables, DamagedMemoryBansNobodyAndStillTakesBans) {
  const el_geometry geometry = geometry_for(256, 1);
  const Mapping memory = Mapping::zeroed(BanTable::bytes_for(geometry));
  std::mt19937_64 random(1);
  std::ranges::generate(view_as<std::uint64_t>(memory.bytes()), random);
  BanTable damaged(memory.bytes(), geometry);
  std::vector<Ban> found;
  damaged.find_around(Address::parse("2001:db8::1").value(), now_, found);
  EXPECT_TRUE(found.empty());
  EXPECT_EQ(damaged.usage(now_).used, 0U);
  EXPECT_TRUE(damaged.impose(client_, rule_, now_).value().is_new);
}

TEST_F(BanTables, AFileOfAnotherSizeOrSecretIsCarriedOver) {
  const ScratchFolder folder;
  const auto open = [&](std::size_t slots, std::uint64_t secret) {
    return StoredBans(folder.path() / "bans", geometry_for(slots, secret), now_, {}, [] {});
  };
  open(256, 1).table().impose(client_, rule_, now_);
  EXPECT_TRUE(open(256, 1).table().record_of(client_, now_));
  EXPECT_TRUE(open(2048, 1).table().record_of(client_, now_));
  EXPECT_TRUE(open(2048, 2).table().record_of(client_, now_));
}

TEST_F(BanTables, AHeaderThatNeverReachedTheDiskHidesNoBan) {
  for (const std::size_t later_slots : {256, 2048}) {
    const ScratchFolder folder;
    const std::filesystem::path path = folder.path() / "bans";
    const el_geometry geometry = geometry_for(256, 1);
    StoredBans(path, geometry, now_, {}, [] {}).table().impose(client_, rule_, now_);
    std::string bytes = read_file(path);
    bytes.replace(bytes.size() - BanTable::bytes_for(geometry), 4096, 4096, '\0');
    folder.write("bans", bytes);
    StoredBans stored(path, geometry_for(later_slots, 1), now_, {}, [] {});
    std::vector<Ban> found;
    stored.table().find_around(client_.network.address, now_, found);
    EXPECT_EQ(found.size(), 1);
  }
}

}  // namespace
}  // namespace edgelimit::ban_table_test
