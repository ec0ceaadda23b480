// A source's strikes, its block and its known mark, as the source table keeps them.
#include <gtest/gtest.h>

#include "tests/unit/rig.h"

namespace edgelimit {
namespace {

// Five strikes earn a block.
class Strikes : public testing::Test {
 protected:
  Strikes() { table_.configure(3, 5, now_); }

  SourceTable::Standing strike(int times) {
    SourceTable::Standing standing;
    while (times-- > 0) standing = table_.strike(source_, true, now_);
    return standing;
  }

  Rig rig_;
  SourceTable& table_ = rig_.limiter().sources();
  Instant now_ = start.steady;
  Source source_ = client(0).source;
};

TEST_F(Strikes, EarnABlockThatEndsWithTheSourcesMinute) {
  table_.charge(source_, 3, now_);
  now_ += 20s;
  EXPECT_FALSE(strike(4).blocked);
  EXPECT_TRUE(strike(1).newly_blocked);
  const SourceTable::Standing again = strike(1);
  EXPECT_TRUE(again.blocked && !again.newly_blocked);
  EXPECT_EQ(again.left, 40s);
  EXPECT_EQ(table_.count_blocked(now_ + 40s - 1ns), 1U);
  EXPECT_EQ(table_.count_blocked(now_ + 40s), 0U);
}

TEST_F(Strikes, DoNotAddUpAcrossMinutes) {
  strike(4);
  now_ += 1min;
  const SourceTable::Standing standing = strike(4);
  EXPECT_FALSE(standing.blocked);
  EXPECT_EQ(standing.refusals, 4U);
}

TEST_F(Strikes, NeverBlockASourceWhileItIsKnown) {
  EXPECT_TRUE(table_.mark_known(source_, 1h, now_));
  EXPECT_FALSE(table_.mark_known(source_, 1h, now_));
  now_ += 58min;
  EXPECT_FALSE(strike(100).blocked);
  now_ += 3min;
  EXPECT_TRUE(strike(5).blocked);
}

TEST_F(Strikes, ArePardonedWithoutFreeingTheWindow) {
  table_.charge(source_, 3, now_);
  ASSERT_TRUE(strike(5).blocked);
  table_.pardon();
  EXPECT_FALSE(strike(1).blocked);
  EXPECT_FALSE(table_.read(source_, 3, 1, now_).admits);
}

TEST_F(Strikes, ABlockAndAKnownMarkOutlastAFloodOfNewcomers) {
  strike(5);
  table_.mark_known(client(1).source, 24h, now_);
  for (std::uint32_t who = 2; who < 20'000; ++who) table_.charge(client(who).source, 2, now_);
  EXPECT_EQ(table_.count_blocked(now_), 1U);
  EXPECT_TRUE(table_.is_known(client(1).source, now_));
}

TEST_F(Strikes, ABlockFromAnotherNodeLastsAtMostAMinute) {
  table_.block(source_, 1h, now_);
  EXPECT_EQ(table_.count_blocked(now_ + 59s), 1U);
  EXPECT_EQ(table_.count_blocked(now_ + 60s), 0U);
}

TEST_F(Strikes, ABlockIsAnnouncedInTheMemoryThatTheTableMovesTo) {
  strike(5);
  el_settings settings{};
  std::vector<el_source_set> sets(64 / EL_WAYS);
  table_.move_to({sets, &settings}, now_);
  EXPECT_EQ(Instant{Nanos{settings.blocks_until_ns}}, now_ + 1min);
  EXPECT_EQ(table_.count_blocked(now_), 1U);
}

}  // namespace
}  // namespace edgelimit
